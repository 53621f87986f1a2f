#include "model/indexer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/selection.h"

namespace lockstep {
namespace {

constexpr int kScoringTasksPerThread = 4;
constexpr int kLeastTaskBlocks = 4;
constexpr size_t kMostScores = 1 << 20;  // unless one row has more
constexpr int kMostWaveRows = 256;

int most_entries(const StepPlan& plan) {
  return entries_at(*std::max_element(plan.positions, plan.positions + plan.rows), kShortRatio);
}

int entries_of(const Pass& pass, int row) {
  return entries_at(pass.plan.positions[row], kShortRatio);
}

// Whole vectors of scores, and of their blocks' maxima.
size_t score_stride(int entries) { return round_up(entries, kLanes * kLanes); }

// It does not depend on the threads, because every rank must cut the same waves.
size_t score_capacity(const Capacity& capacity) {
  const size_t row = score_stride(capacity.positions / kShortRatio + 1);
  return std::max(row, std::min(kMostScores, row * std::min(capacity.rows, kMostWaveRows)));
}

}  // namespace

Indexer::Indexer(const Config& config, Scratch& scratch)
    : compressor_(config, Compressor::Target::kIndexKeys, scratch),
      queries_(scratch.rows<float>(config.index_heads * kIndexDims)),
      rounded_queries_(scratch.rows<IndexQuery>(config.index_heads)),
      head_weights_(scratch.rows<float>(config.index_heads)),
      chosen_(scratch.rows<int32_t>(config.index_topk)),
      score_capacity_(score_capacity(scratch.capacity())),
      scores_(scratch.arena().take<float>(score_capacity_)),
      maxima_(scratch.arena().take<float>(score_capacity_ / kLanes)),
      selection_work_(scratch.per_thread<float>(selection_floats(config.index_topk))),
      selected_blocks_(scratch.per_thread<int32_t>(config.index_topk)) {}

void Indexer::add_products(const Pass& pass, const LayerWeights& layer, const Activations& x,
                           const Activations& q_latent) const {
  if (most_entries(pass.plan) <= pass.config.index_topk) return;
  const IndexerWeights& weights = layer.attention.indexer;
  const int heads = pass.config.index_heads;
  const float divisor = std::sqrt(static_cast<float>(kIndexDims * heads));
  pass.project(weights.weights_proj, x, head_weights_, Pass::Audience::kOwner);
  pass.then_each_row({pass.own_rows(), {0, heads}}, heads, [this, divisor](int row, Range all) {
    for (int head = 0; head < all.end; ++head) head_weights_[row][head] /= divisor;
  });
  pass.project(weights.wq_b, q_latent, queries_, Pass::Audience::kOwner);
  pass.then_each_row(
      {pass.own_rows(), {0, heads * kIndexDims}}, kIndexDims,
      [this, &pass](int row, Range head) { finish_query(pass, row, head.begin / kIndexDims); });
}

void Indexer::finish_query(const Pass& pass, int row, int head) const {
  float* query = queries_[row] + head * kIndexDims;
  pass.kernels.rotate(query + kIndexDims - kRotaryDims, pass.rotation(kShortRatio, row), 1);
  pass.kernels.hadamard(query);
  if (pass.cache.layout().key_format == WeightFormat::kFp4) {
    pass.kernels.round_index_query(query, rounded_queries_[row] + head);
  }
}

void Indexer::score(const Pass& pass, const LayerWeights& layer, int row, int first_block,
                    int end_block, float* scores) const {
  const CacheLayout& layout = pass.cache.layout();
  const CacheLayout::Field& field = layout.layers[layer.number].index_keys;
  const auto keys_of = [&](int block) {
    const int32_t slot =
        pass.plan.entry_slot(kShortRatio, pass.plan.chunk_of_row[row], block * kLanes);
    return pass.cache.row(field, slot / kLanes);
  };
  for (int block = first_block; block < end_block; ++block) {
    // Pages lie far apart, where the hardware would not look ahead.
    const std::byte* next = keys_of(std::min(block + 1, end_block - 1));
    for (size_t byte = 0; byte < field.row_bytes; byte += kLineBytes)
      __builtin_prefetch(next + byte);
    if (layout.key_format == WeightFormat::kFp4) {
      pass.kernels.score_fp4_keys(rounded_queries_[row], head_weights_[row],
                                  pass.config.index_heads, keys_of(block), scores + block * kLanes);
    } else {
      pass.kernels.score_f32_keys(queries_[row], head_weights_[row], pass.config.index_heads,
                                  keys_of(block), scores + block * kLanes);
    }
  }
}

void Indexer::score_rows(const Pass& pass, const LayerWeights& layer, Range rows,
                         Rows<float> scores) const {
  ThreadPool& pool = pass.machine.pool;
  // Ranks that share their rows divide the keys instead, and then share the scores.
  const int width = round_up(most_entries(pass.plan), kLanes);
  const Split keys = pass.by_rows() ? Split::everyone(width) : Split::divided(width, kLanes);
  const Range own_blocks = {pass.own(keys).begin / kLanes, pass.own(keys).end / kLanes};
  const auto blocks_of = [&](int row) {
    const int entries = entries_of(pass, row);
    return own_blocks & Range{0, entries > pass.config.index_topk ? ceil_div(entries, kLanes) : 0};
  };
  for (int row = rows.begin; row < rows.end; ++row) {
    const uint64_t blocks = blocks_of(row).size();
    pool.add_work(blocks * block_bytes(pass.cache.layout().key_format),
                  blocks * kLanes * kIndexDims * pass.config.index_heads);
  }

  const int pieces = std::min(ceil_div(kScoringTasksPerThread * pool.threads(), rows.size()),
                              ceil_div(own_blocks.size(), kLeastTaskBlocks));
  pool.run(rows.size() * pieces, [&](int task, int /*thread*/) {
    const int row = rows.begin + task / pieces;
    const Range blocks = blocks_of(row);
    const Range piece = Split::divided(blocks.size()).of(task % pieces, pieces);
    score(pass, layer, row, blocks.begin + piece.begin, blocks.begin + piece.end,
          scores[row - rows.begin]);
  });
  const Split all = Split::everyone(rows.size());
  pass.move(scores, {all, keys}, {all, Split::everyone(width)});
  pass.finish();
}

void Indexer::select(const Pass& pass, Range rows, Rows<float> scores) const {
  ThreadPool& pool = pass.machine.pool;
  const int top_k = pass.config.index_topk;
  const Rows<float> maxima = {maxima_, scores.stride / kLanes};
  if (selects_by_blocks(most_entries(pass.plan), top_k)) {
    const int pieces = ceil_div(pool.threads(), rows.size());
    pool.run(rows.size() * pieces, [&](int task, int /*thread*/) {
      const int index = task / pieces;
      const int entries = entries_of(pass, rows.begin + index);
      if (!selects_by_blocks(entries, top_k)) return;
      const Range blocks = Split::divided(ceil_div(entries, kLanes)).of(task % pieces, pieces);
      find_block_maxima(scores[index], entries, blocks, maxima[index]);
    });
  }
  pool.run(rows.size(), [&](int index, int thread) {
    const int entries = entries_of(pass, rows.begin + index);
    int32_t* chosen = chosen_[rows.begin + index];
    if (selects_by_blocks(entries, top_k)) {
      select_by_blocks(pass.kernels, scores[index], maxima[index], entries, top_k,
                       selection_work_[thread], selected_blocks_[thread], chosen);
    } else if (entries > top_k) {
      pass.kernels.top_k(scores[index], entries, top_k, chosen);
    }
  });
}

Rows<int32_t> Indexer::choose(const Pass& pass, const LayerWeights& layer) const {
  const int top_k = pass.config.index_topk;
  const Range own = pass.own_rows();
  for (int row = own.begin; row < own.end; ++row) {
    const int entries = entries_of(pass, row);
    if (entries > top_k) continue;
    std::iota(chosen_[row], chosen_[row] + entries, 0);
    std::fill(chosen_[row] + entries, chosen_[row] + top_k, -1);
  }
  const int most = most_entries(pass.plan);
  if (most <= top_k) return chosen_;

  const Rows<float> scores = {scores_, score_stride(most)};
  const int wave = static_cast<int>(score_capacity_ / scores.stride);
  for (int first = own.begin; first < own.end; first += wave) {
    const Range rows = Range{first, first + wave} & own;
    score_rows(pass, layer, rows, scores);
    select(pass, rows, scores);
  }
  return chosen_;
}

}  // namespace lockstep
