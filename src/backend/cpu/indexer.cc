#include "backend/cpu/indexer.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/selection.h"

namespace lockstep {
namespace {

constexpr int kScoringTasksPerThread = 4;
constexpr int kLeastTaskBlocks = 4;
constexpr size_t kMostScores = 1 << 20;  // unless one row has more
constexpr int kMostWaveRows = 256;

// Whole vectors of scores, and of their blocks' maxima.
size_t score_stride(int keys) { return round_up(keys, kLanes * kLanes); }

size_t score_capacity(const Capacity& capacity) {
  const size_t row = score_stride(capacity.index_keys + 1);
  return std::max(row, std::min(kMostScores, row * std::min(capacity.rows, kMostWaveRows)));
}

}  // namespace

struct CpuIndexer::Job {
  const CpuBatch& batch;
  const Indexer& indexer;
  Rows<int32_t> chosen;
  int top_k;
  int sharers;  // the ranks that divide a row's keys

  int keys_of(int row) const { return indexer.keys.rows_at(batch.plan.positions[row]); }
  // The keys that a rank scores: none for a row that takes them all.
  Range share_of(int row, int rank) const {
    return Split::divided(keys_of(row) > top_k ? keys_of(row) : 0, kLanes).of(rank, sharers);
  }
  Range own_keys(int row) const {
    return share_of(row, sharers > 1 ? batch.sharding.place.rank : 0);
  }
  int most_own_keys(Range rows) const {
    int most = 0;
    for (int row = rows.begin; row < rows.end; ++row) most = std::max(most, own_keys(row).size());
    return most;
  }

  // `scores` starts at the first of the blocks.
  void score(int row, Range blocks, float* scores) const {
    const Field& keys = indexer.keys;
    const Buffers::Storage& queries = batch.buffers[indexer.queries];
    const float* weights = batch.buffers.floats(indexer.head_weights)[row];
    const int heads = indexer.head_weights.width;
    const auto block_of = [&](int block) { return batch.cached(keys, row, block * kLanes); };
    for (int block = blocks.begin; block < blocks.end; ++block, scores += kLanes) {
      // Pages lie far apart, where the hardware would not look ahead.
      const std::byte* next = block_of(std::min(block + 1, blocks.end - 1));
      for (size_t byte = 0; byte < keys.stride; byte += kLineBytes) __builtin_prefetch(next + byte);
      if (std::get<WeightFormat>(keys.format) == WeightFormat::kFp4) {
        batch.kernels.score_fp4_keys(queries.index_queries[row], weights, heads, block_of(block),
                                     scores);
      } else {
        batch.kernels.score_f32_keys(queries.rows.values[row], weights, heads, block_of(block),
                                     scores);
      }
    }
  }
};

CpuIndexer::CpuIndexer(const Config& config, const Place& place, Scratch& scratch)
    : score_capacity_(score_capacity(scratch.capacity())),
      scores_(scratch.arena().take<float>(score_capacity_)),
      maxima_(scratch.arena().take<float>(score_capacity_ / kLanes)),
      selection_work_(scratch.per_thread<float>(
          std::max(most_without_blocks(config.index_topk), place.ranks * config.index_topk))),
      selected_(scratch.per_thread<int32_t>(place.ranks * config.index_topk)) {
  if (place.ranks == 1) return;
  // A batch with more rows is divided by rows.
  const Capacity& capacity = scratch.capacity();
  const int rows = std::clamp(place.ranks * capacity.least_owned_rows, 1, capacity.rows);
  candidates_ = scratch.rows<Candidate>(place.ranks * config.index_topk, 1, rows);
}

void CpuIndexer::score_rows(const Job& job, Range rows, Rows<float> scores) const {
  ThreadPool& pool = job.batch.context.pool;
  const auto blocks_of = [&](int row) { return ceil_div(job.own_keys(row).size(), kLanes); };
  for (int row = rows.begin; row < rows.end; ++row) {
    const uint64_t blocks = blocks_of(row);
    pool.add_work(blocks * job.indexer.keys.stride, blocks * kLanes * job.indexer.queries.width);
  }
  const int pieces = std::min(ceil_div(kScoringTasksPerThread * pool.threads(), rows.size()),
                              ceil_div(job.most_own_keys(rows), kLeastTaskBlocks * kLanes));
  pool.run(rows.size() * pieces, [&](int task, int /*thread*/) {
    const int row = rows.begin + task / pieces;
    const int first = job.own_keys(row).begin / kLanes;
    const Range piece = Split::divided(blocks_of(row)).of(task % pieces, pieces);
    job.score(row, {first + piece.begin, first + piece.end},
              scores[row - rows.begin] + piece.begin * kLanes);
  });
}

void CpuIndexer::choose_own(const Job& job, Range rows, Rows<float> scores) const {
  ThreadPool& pool = job.batch.context.pool;
  const Kernels& kernels = job.batch.kernels;
  const Rows<float> maxima = {maxima_, scores.stride / kLanes};
  if (selects_by_blocks(job.most_own_keys(rows), job.top_k)) {
    const int pieces = ceil_div(pool.threads(), rows.size());
    pool.run(rows.size() * pieces, [&](int task, int /*thread*/) {
      const int index = task / pieces;
      const int keys = job.own_keys(rows.begin + index).size();
      if (!selects_by_blocks(keys, job.top_k)) return;
      const Range blocks = Split::divided(ceil_div(keys, kLanes)).of(task % pieces, pieces);
      find_block_maxima(scores[index], keys, blocks, maxima[index]);
    });
  }
  pool.run(rows.size(), [&](int index, int thread) {
    const int row = rows.begin + index;
    const Range keys = job.own_keys(row);
    const int count = std::min(job.top_k, keys.size());
    int32_t* chosen = job.chosen[row];
    float* work = selection_work_[thread];
    if (selects_by_blocks(keys.size(), job.top_k)) {
      select_by_blocks(kernels, scores[index], maxima[index], keys.size(), count, work,
                       selected_[thread], chosen);
    } else if (count > 0) {
      std::copy_n(scores[index], keys.size(), work);
      kernels.top_k(work, keys.size(), count, chosen);
    }
    if (job.sharers == 1) return;
    Candidate* own = candidates_[row] + job.batch.sharding.place.rank * job.top_k;
    for (int i = 0; i < count; ++i) own[i] = {scores[index][chosen[i]], keys.begin + chosen[i]};
  });
}

// A key that its own rank passed over has k others before it. The candidates are in the keys'
// order, so ties fall as they would on one rank.
void CpuIndexer::choose_among_ranks(const Job& job) const {
  const CpuBatch& batch = job.batch;
  const int width = job.sharers * job.top_k;
  batch.move(candidates_, {batch.all_rows(), Split::divided(width, job.top_k)},
             {batch.all_rows(), Split::everyone(width)});
  batch.finish();
  batch.context.pool.run(batch.rows, [&](int row, int thread) {
    float* scores = selection_work_[thread];
    int32_t* keys = selected_[thread];
    int count = 0;
    for (int rank = 0; rank < job.sharers; ++rank) {
      const Candidate* offered = candidates_[row] + rank * job.top_k;
      const int offers = std::min(job.top_k, job.share_of(row, rank).size());
      for (int i = 0; i < offers; ++i, ++count) {
        scores[count] = offered[i].score;
        keys[count] = offered[i].key;
      }
    }
    if (count == 0) return;
    int32_t* chosen = job.chosen[row];
    batch.kernels.top_k(scores, count, job.top_k, chosen);
    for (int i = 0; i < job.top_k; ++i) chosen[i] = keys[chosen[i]];
  });
}

void CpuIndexer::select(const CpuBatch& batch, const Indexer& indexer, Buffer chosen) const {
  const Job job = {batch, indexer, batch.buffers.indices(chosen), chosen.width,
                   batch.by_rows() ? 1 : batch.sharding.place.ranks};
  const Range own = batch.own_rows();
  bool choosing = false;
  for (int row = own.begin; row < own.end; ++row) {
    const int keys = job.keys_of(row);
    choosing = choosing || keys > job.top_k;
    if (keys > job.top_k) continue;
    std::iota(job.chosen[row], job.chosen[row] + keys, 0);
    std::fill(job.chosen[row] + keys, job.chosen[row] + job.top_k, -1);
  }
  if (!choosing) return;

  const Rows<float> scores = {scores_, score_stride(std::max(1, job.most_own_keys(own)))};
  const int wave = static_cast<int>(score_capacity_ / scores.stride);
  for (int first = own.begin; first < own.end; first += wave) {
    const Range rows = Range{first, first + wave} & own;
    score_rows(job, rows, scores);
    choose_own(job, rows, scores);
  }
  if (job.sharers > 1) choose_among_ranks(job);
}

}  // namespace lockstep
