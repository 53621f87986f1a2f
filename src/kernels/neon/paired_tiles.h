#pragma once

// The integer tiles of generic/matmul_tiles.h for CPUs with smmla, which multiplies eight columns
// of two tokens by those of two output rows. Only exact sums are regrouped, so the bits are the
// same.

#include "kernels/generic/matmul.h"

namespace lockstep::neon {

// Lane 2t + r gains the product of half t of `tokens` and half r of `rows`.
LOCKSTEP_INLINE uint32x4_t smmla(uint32x4_t sums, int8x16_t tokens, uint32x4_t rows) {
  asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(tokens), "w"(rows));
  return sums;
}

// The sums of T tokens over one panel. With an odd T, the last token is paired with itself.
template <int T>
class PairedSums {
 public:
  LOCKSTEP_INLINE PairedSums() {
    LOCKSTEP_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      front_[pair] = back_[pair] = splat_word(0);
    }
  }

  // Adds the eight columns from `col` on, of which `first` holds four and `second` the next four.
  LOCKSTEP_INLINE void add(Words first, Words second, const QuantizedBlock* const (&x)[T],
                           int col) {
    int8x16_t tokens[kPairs];
    LOCKSTEP_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      tokens[pair] = vcombine_s8(vld1_s8(x[2 * pair]->values + col),
                                 vld1_s8(x[std::min(2 * pair + 1, T - 1)]->values + col));
    }
    LOCKSTEP_UNROLL for (int i = 0; i < 4; ++i) {
      const uint32x4_t front_rows = vzip1q_u32(first.part[i], second.part[i]);
      const uint32x4_t back_rows = vzip2q_u32(first.part[i], second.part[i]);
      LOCKSTEP_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
        front_[pair].part[i] = smmla(front_[pair].part[i], tokens[pair], front_rows);
        back_[pair].part[i] = smmla(back_[pair].part[i], tokens[pair], back_rows);
      }
    }
  }

  // With a lane for each output row again.
  LOCKSTEP_INLINE Floats of_token(int t) const {
    Words sums;
    LOCKSTEP_UNROLL for (int i = 0; i < 4; ++i) {
      const uint64x2_t front = vreinterpretq_u64_u32(front_[t / 2].part[i]);
      const uint64x2_t back = vreinterpretq_u64_u32(back_[t / 2].part[i]);
      sums.part[i] =
          vreinterpretq_u32_u64(t % 2 == 0 ? vzip1q_u64(front, back) : vzip2q_u64(front, back));
    }
    return to_floats(sums);
  }

 private:
  static constexpr int kPairs = (T + 1) / 2;

  // Part i of the first has output rows 4i and 4i + 1, and of the second 4i + 2 and 4i + 3.
  Words front_[kPairs];
  Words back_[kPairs];
};

template <WeightFormat kWeights>
struct PairedMatmul {
  using Input = QuantizedBlock;
  static constexpr WeightFormat kFormat = kWeights;
  static constexpr TileShape kShape = {1, 4};

  template <int P, int T>
  static void run(const Tile<Input>& tile) {
    static_assert(P == 1);
    const QuantizedBlock* x[T];
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) x[t] = tile.inputs[t] + tile.block;
    if constexpr (kFormat == WeightFormat::kInt8) {
      run_int8(tile, x);
    } else {
      static_assert(kFormat == WeightFormat::kFp4);
      run_fp4(tile, x);
    }
  }

 private:
  LOCKSTEP_INLINE static Words read_line(const Tile<Input>& tile, int line) {
    prefetch(tile.weights, tile.ahead + line * tile.ahead_step);
    return load_words(tile.weights + line * kLineBytes);
  }

  template <int T>
  LOCKSTEP_INLINE static void run_int8(const Tile<Input>& tile,
                                       const QuantizedBlock* const (&x)[T]) {
    const Words bias = splat_word(0x80808080);
    PairedSums<T> sums;
    LOCKSTEP_NO_UNROLL for (int line = 0; line < kBlockCols / 4; line += 2) {
      sums.add(read_line(tile, line) ^ bias, read_line(tile, line + 1) ^ bias, x, 4 * line);
    }
    const Floats scales = as_floats(read_line(tile, kBlockCols / 4));
    Floats* totals = tile.totals;
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
      totals[t] = fma(sums.of_token(t) * scales, splat(x[t]->scale), totals[t]);
    }
  }

  template <int T>
  LOCKSTEP_INLINE static void run_fp4(const Tile<Input>& tile,
                                      const QuantizedBlock* const (&x)[T]) {
    constexpr int kGroupLines = kGroupCols / 8;
    Floats scaled[T];
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) scaled[t] = zeros();
    LOCKSTEP_NO_UNROLL for (int group = 0; group < kBlockGroups; ++group) {
      PairedSums<T> sums;
      LOCKSTEP_NO_UNROLL for (int step = 0; step < kGroupLines; ++step) {
        const int line = group * kGroupLines + step;
        const Words packed = read_line(tile, line);
        sums.add(decode_fp4_weights(packed), decode_fp4_weights(packed >> 4), x, 8 * line);
      }
      const Floats scales = fp4_scales(tile.weights, group);
      LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
        scaled[t] = fma(sums.of_token(t), scales, scaled[t]);
      }
    }
    prefetch(tile.weights, tile.ahead + kBlockGroups * kGroupLines * tile.ahead_step);
    Floats* totals = tile.totals;
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
      totals[t] = fma(scaled[t], splat(x[t]->scale * 0.5F), totals[t]);
    }
  }
};

// A lone token would waste half of each smmla, so it keeps to sdot. So do ggml's formats.
inline void multiply_paired(const PanelRange& weights, const QuantizedBlock* const* inputs,
                            float* const* outputs, int rows) {
  using enum WeightFormat;
  if (rows > 1 && weights.format == kInt8)
    return multiply<PairedMatmul<kInt8>>(weights, inputs, outputs, rows);
  if (rows > 1 && weights.format == kFp4)
    return multiply<PairedMatmul<kFp4>>(weights, inputs, outputs, rows);
  multiply_quantized(weights, inputs, outputs, rows);
}

// As probe_int8, so that a product is held against the limit of the instruction that it uses.
inline uint64_t probe_paired(int rounds, int32_t* sink) {
  constexpr int kChains = 4;
  const uint32x4_t bytes = vdupq_n_u32(*sink | 0x01020304);
  Words sums[kChains];
  LOCKSTEP_UNROLL for (int chain = 0; chain < kChains; ++chain) {
    // Chains that began alike would be merged by the compiler.
    LOCKSTEP_UNROLL for (int i = 0; i < 4; ++i) sums[chain].part[i] = vdupq_n_u32(4 * chain + i);
  }
  LOCKSTEP_NO_UNROLL for (int round = 0; round < rounds; ++round) {
    LOCKSTEP_UNROLL for (Words& chain : sums) {
      LOCKSTEP_UNROLL for (uint32x4_t& part : chain.part) {
        part = smmla(part, vreinterpretq_s8_u32(bytes), bytes);
      }
    }
  }
  LOCKSTEP_UNROLL for (int chain = 1; chain < kChains; ++chain) sums[0] = sums[0] + sums[chain];
  *sink = std::bit_cast<int32_t>(sum_of_lanes(to_floats(sums[0])));
  return uint64_t{kChains} * kLanes * 8 * rounds;
}

}  // namespace lockstep::neon
