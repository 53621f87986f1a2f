#include "model/indexer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {
namespace {

constexpr int kScoringTasksPerThread = 4;
constexpr int kLeastTaskBlocks = 4;

int most_entries(const StepPlan& plan) {
  return entries_at(*std::max_element(plan.positions, plan.positions + plan.rows), kShortRatio);
}

// It does not depend on the threads, because every rank must cut the same waves.
size_t score_capacity(const Capacity& capacity) {
  const size_t rows = std::min(capacity.rows, 32);
  return rows * round_up(capacity.positions / kShortRatio + 1, kLanes);
}

}  // namespace

Indexer::Indexer(const Config& config, Scratch& scratch)
    : compressor_(config, Compressor::Target::kIndexKeys, scratch),
      queries_(scratch.rows<float>(config.index_heads * kIndexDims)),
      rounded_queries_(scratch.rows<IndexQuery>(config.index_heads)),
      head_weights_(scratch.rows<float>(config.index_heads)),
      chosen_(scratch.rows<int32_t>(config.index_topk)),
      score_capacity_(score_capacity(scratch.capacity())),
      scores_(scratch.arena().take<float>(score_capacity_)) {}

void Indexer::add_products(const Pass& pass, const LayerWeights& layer, const Activations& x,
                           const Activations& q_latent) const {
  if (most_entries(pass.plan) <= pass.config.index_topk) return;
  const IndexerWeights& weights = layer.attention.indexer;
  pass.project(weights.weights_proj, x, head_weights_, Pass::Audience::kOwner);
  pass.project(weights.wq_b, q_latent, queries_, Pass::Audience::kOwner);
}

void Indexer::finish_query(const Pass& pass, int row, int head) const {
  float* query = queries_[row] + head * kIndexDims;
  pass.kernels.rotate(query + kIndexDims - kRotaryDims, pass.rotation(kShortRatio, row), 1);
  pass.kernels.hadamard(query);
  if (pass.cache.layout().key_format == WeightFormat::kFp4) {
    pass.kernels.round_index_query(query, rounded_queries_[row] + head);
  }
  head_weights_[row][head] /= std::sqrt(static_cast<float>(kIndexDims * pass.config.index_heads));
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

Rows<int32_t> Indexer::choose(const Pass& pass, const LayerWeights& layer) const {
  const StepPlan& plan = pass.plan;
  ThreadPool& pool = pass.machine.pool;
  const int top_k = pass.config.index_topk;
  const auto entries_of = [&](int row) { return entries_at(plan.positions[row], kShortRatio); };

  pass.for_own_rows([&](int row) {
    if (entries_of(row) > top_k) {
      for (int head = 0; head < pass.config.index_heads; ++head) finish_query(pass, row, head);
    } else {
      std::iota(chosen_[row], chosen_[row] + entries_of(row), 0);
      std::fill(chosen_[row] + entries_of(row), chosen_[row] + top_k, -1);
    }
  });
  const int most = most_entries(plan);
  if (most <= top_k) return chosen_;

  const Rows<float> scores = {scores_, static_cast<size_t>(round_up(most, kLanes))};
  // Ranks that share their rows divide the keys instead, and then share the scores.
  const int width = static_cast<int>(scores.stride);
  const Split keys = pass.by_rows() ? Split::everyone(width) : Split::divided(width, kLanes);
  const Range own_blocks = {pass.own(keys).begin / kLanes, pass.own(keys).end / kLanes};
  const Range own = pass.own_rows();
  const int wave = static_cast<int>(std::min<size_t>(plan.rows, score_capacity_ / scores.stride));
  for (int first = own.begin; first < own.end; first += wave) {
    const int rows = std::min(wave, own.end - first);
    const int pieces = std::min(ceil_div(kScoringTasksPerThread * pool.threads(), rows),
                                ceil_div(own_blocks.size(), kLeastTaskBlocks));
    pool.run(rows * pieces, [&](int task, int /*thread*/) {
      const int row = first + task / pieces;
      if (entries_of(row) <= top_k) return;
      const Range blocks = own_blocks & Range{0, ceil_div(entries_of(row), kLanes)};
      const Range piece = Split::divided(blocks.size()).of(task % pieces, pieces);
      score(pass, layer, row, blocks.begin + piece.begin, blocks.begin + piece.end,
            scores[row - first]);
    });
    pass.move(scores, {Split::everyone(rows), keys},
              {Split::everyone(rows), Split::everyone(width)});
    pass.finish();
    pool.run(rows, [&](int index, int /*thread*/) {
      const int entries = entries_of(first + index);
      if (entries > top_k)
        pass.kernels.top_k(scores[index], entries, top_k, chosen_[first + index]);
    });
  }
  return chosen_;
}

}  // namespace lockstep
