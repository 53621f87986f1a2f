#include "backend/cpu/attention/index_job.h"

#include <algorithm>
#include <cstring>

namespace lockstep {
namespace {

void prefetch_run(const std::byte* run, size_t bytes) {
  for (size_t byte = 0; byte < bytes; byte += kLineBytes) __builtin_prefetch(run + byte);
}

}  // namespace

int IndexJob::keys_of(int row) const {
  if (!is_confined(row)) return visible(row);
  const Candidates& candidates = indexer.candidates;
  return visible(row) - (visible_blocks(row) - candidates.blocks.width) * candidates.block_size;
}

int IndexJob::most_own_keys(Range rows) const {
  int most = 0;
  for (int row = rows.begin; row < rows.end; ++row) most = std::max(most, own_keys(row).size());
  return most;
}

void IndexJob::score_run(int row, const std::byte* run, float* scores) const {
  const Buffers::Storage& queries = batch.buffers[indexer.queries];
  const float* weights = batch.buffers.floats(indexer.head_weights)[row];
  const int heads = indexer.head_weights.width;
  if (std::get<WeightFormat>(indexer.keys.format) == WeightFormat::kFp4) {
    batch.kernels.score_fp4_keys(queries.index_queries[row], weights, heads, run, scores);
  } else {
    batch.kernels.score_f32_keys(queries.rows.values[row], weights, heads, run, scores);
  }
}

void IndexJob::score(int row, Range runs, float* scores) const {
  if (is_confined(row)) return score_confined(row, runs, scores);
  const auto stored = [&](int run) { return batch.cached(indexer.keys, row, run * kLanes); };
  for (int run = runs.begin; run < runs.end; ++run, scores += kLanes) {
    // Pages lie far apart, where the hardware would not look ahead.
    prefetch_run(stored(std::min(run + 1, runs.end - 1)), indexer.keys.stride);
    score_run(row, stored(run), scores);
  }
}

// A key is a word in each line of its run, and its score depends on no other key. So blocks are
// copied together, and no lane is wasted on a key that is no candidate.
void IndexJob::score_confined(int row, Range runs, float* scores) const {
  constexpr size_t kKeyBytes = kLineBytes / kLanes;
  const Field& keys = indexer.keys;
  const int size = indexer.candidates.block_size;
  const int per_run = kLanes / size;
  const int32_t* blocks = blocks_of(row);
  const int end = std::min(runs.end * per_run, indexer.candidates.blocks.width);
  const auto run_of = [&](int index) { return batch.cached(keys, row, blocks[index] * size); };
  alignas(kLineBytes) std::byte joined[block_bytes(WeightFormat::kF32)];
  std::memset(joined, 0, keys.stride);
  for (int run = runs.begin; run < runs.end; ++run, scores += kLanes) {
    for (int index = run * per_run; index < std::min(end, (run + 1) * per_run); ++index) {
      prefetch_run(run_of(std::min(index + per_run, end - 1)), keys.stride);
      const std::byte* from = run_of(index) + blocks[index] * size % kLanes * kKeyBytes;
      std::byte* to = joined + index % per_run * size * kKeyBytes;
      for (size_t line = 0; line < keys.stride; line += kLineBytes)
        std::memcpy(to + line, from + line, size * kKeyBytes);
    }
    score_run(row, joined, scores);
  }
}

void IndexJob::renumber(int row) const {
  if (!is_confined(row)) return;
  const int size = indexer.candidates.block_size;
  const int32_t* blocks = blocks_of(row);
  for (int32_t& key : std::span(chosen[row], top_k)) key = blocks[key / size] * size + key % size;
}

}  // namespace lockstep
