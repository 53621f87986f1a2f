#pragma once

// Attention as two small matrix products for each tile of rows. A logit is one chain of FMAs over
// the dims, and a tile's output one chain over its rows, so the grouping of heads cannot matter.
// A tile's maximum, total and output depend on no other tile; they are merged in order, starting
// from the sink.

#include "kernels/generic/cached_rows.h"
#include "kernels/generic/elementwise.h"

namespace lockstep::LOCKSTEP_ISA {

// sums[t][p] += a[k][p] * b[t][k] for each k in order. Strides are in floats.
template <int P>
LOCKSTEP_INLINE void add_outer_products(const float* a, int a_stride, const float* b,
                                        int b_t_stride, int b_k_stride, int depth,
                                        Floats (&sums)[4][P]) {
  LOCKSTEP_NO_UNROLL for (int k = 0; k < depth; ++k, a += a_stride, b += b_k_stride) {
    Floats vectors[P];
    LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) vectors[p] = load(a + p * kLanes);
    LOCKSTEP_UNROLL for (int t = 0; t < 4; ++t) {
      const Floats value = splat(b[t * b_t_stride]);
      LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) sums[t][p] = fma(vectors[p], value, sums[t][p]);
    }
  }
}

class Attention {
 public:
  explicit Attention(const AttentionJob& job)
      : job_(job),
        lanes_(round_up(job.head_count, kLanes)),
        row_stride_(job.dims + kLanes),
        queries_(job.scratch),
        weights_(queries_ + job.dims * lanes_),
        largest_(weights_ + kAttentionTile * lanes_),
        total_(largest_ + lanes_),
        old_share_(total_ + lanes_),
        tile_share_(old_share_ + lanes_),
        rows_(tile_share_ + lanes_) {}

  void run() {
    start();
    for (int first = 0; first < job_.row_count; first += kAttentionTile) {
      const int count = std::min(kAttentionTile, job_.row_count - first);
      decode_rows(first, count);
      std::fill_n(weights_, kAttentionTile * lanes_, 0.0F);
      add_logits<kAttentionVectors>(0, count);
      weigh_rows(count);
      merge_outputs(count);
    }
    for (int head = 0; head < job_.head_count; ++head) {
      scale(output(head), 1 / total_[head], nullptr, job_.dims, output(head));
    }
  }

 private:
  static constexpr int kDimsPerPass = 64;  // keeps a pass over the rows in the first-level cache

  float* output(int head) const { return job_.heads + head * job_.dims; }

  void start() {
    for (int head = 0; head < lanes_; head += kLanes) {
      for (int dim = 0; dim < job_.dims; dim += kLanes) {
        transpose(output(head) + dim, job_.dims * sizeof(float), job_.head_count - head,
                  queries_ + dim * lanes_ + head, lanes_ * sizeof(float));
      }
    }
    std::fill_n(job_.heads, job_.head_count * job_.dims, 0.0F);
    std::fill_n(largest_, lanes_, 0.0F);
    std::copy_n(job_.sinks, job_.head_count, largest_);
    std::fill_n(total_, lanes_, 1.0F);
  }

  void decode_rows(int first, int count) {
    constexpr int kRowsAhead = 4;
    const size_t bytes = row_bytes(job_.format, job_.dims);
    for (int row = first; row < first + count; ++row) {
      const std::byte* later = job_.rows[std::min(row + kRowsAhead, job_.row_count - 1)];
      for (size_t offset = 0; offset < bytes; offset += kLineBytes) prefetch(later, offset);
      decode_row(job_.rows[row], job_.dims, job_.format, rows_ + (row - first) * row_stride_);
    }
    std::fill(rows_ + count * row_stride_, rows_ + round_up(count, 4) * row_stride_, 0.0F);
  }

  // Takes heads P vectors at a time from `head` on, and what is left in narrower tiles.
  template <int P>
  void add_logits(int head, int count) {
    for (; head + P * kLanes <= lanes_; head += P * kLanes) {
      for (int dim = 0; dim < job_.dims; dim += kDimsPerPass) {
        for (int row = 0; row < count; row += 4) {
          float* logits = weights_ + row * lanes_ + head;
          Floats sums[4][P];
          LOCKSTEP_UNROLL for (int i = 0; i < 4 * P; ++i) {
            sums[i / P][i % P] = load(logits + i / P * lanes_ + i % P * kLanes);
          }
          add_outer_products(queries_ + dim * lanes_ + head, lanes_,
                             rows_ + row * row_stride_ + dim, row_stride_, 1, kDimsPerPass, sums);
          const int stride = lanes_;
          LOCKSTEP_UNROLL for (int i = 0; i < 4 * P; ++i) {
            store(logits + i / P * stride + i % P * kLanes, sums[i / P][i % P]);
          }
        }
      }
    }
    if constexpr (P > 1) add_logits<P / 2>(head, count);
  }

  // Turns the tile's logits into weights, and works out the shares for the merge.
  void weigh_rows(int count) {
    const Floats factor = splat(1 / std::sqrt(static_cast<float>(job_.dims)));
    for (int head = 0; head < lanes_; head += kLanes) {
      float* column = weights_ + head;
      Floats tile_max = load(column);
      for (int row = 1; row < count; ++row) tile_max = max(tile_max, load(column + row * lanes_));
      tile_max = tile_max * factor;
      Floats tile_total = zeros();
      for (int row = 0; row < count; ++row) {
        const Floats weight = exp(load(column + row * lanes_) * factor - tile_max);
        store(column + row * lanes_, weight);
        tile_total = tile_total + weight;
      }
      const Floats old_max = load(largest_ + head);
      const Floats new_max = max(old_max, tile_max);
      const Floats old_share = exp(old_max - new_max);
      const Floats tile_share = exp(tile_max - new_max);
      store(largest_ + head, new_max);
      store(total_ + head, fma(tile_total, tile_share, load(total_ + head) * old_share));
      store(old_share_ + head, old_share);
      store(tile_share_ + head, tile_share);
    }
  }

  void merge_outputs(int count) {
    constexpr int P = kAttentionVectors;
    for (int dim = 0; dim < job_.dims; dim += P * kLanes) {
      for (int head = 0; head < job_.head_count; head += 4) {
        Floats sums[4][P];
        LOCKSTEP_UNROLL for (int i = 0; i < 4 * P; ++i) sums[i / P][i % P] = zeros();
        add_outer_products(rows_ + dim, row_stride_, weights_ + head, 1, lanes_, count, sums);
        LOCKSTEP_UNROLL for (int t = 0; t < 4; ++t) {
          if (head + t >= job_.head_count) continue;
          const Floats old_share = splat(old_share_[head + t]);
          const Floats tile_share = splat(tile_share_[head + t]);
          float* out = output(head + t) + dim;
          LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) {
            store(out + p * kLanes,
                  fma(sums[t][p], tile_share, load(out + p * kLanes) * old_share));
          }
        }
      }
    }
  }

  const AttentionJob job_;
  const int lanes_;       // heads, padded to whole vectors
  const int row_stride_;  // padded, so that rows do not share cache sets
  float* const queries_;  // [dims, lanes]
  float* const weights_;  // [tile, lanes]
  float* const largest_;  // this and the next three: [lanes]
  float* const total_;
  float* const old_share_;
  float* const tile_share_;
  float* const rows_;  // [tile, row_stride]
};

inline void attend(const AttentionJob& job) { Attention(job).run(); }

}  // namespace lockstep::LOCKSTEP_ISA
