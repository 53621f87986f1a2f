#pragma once

#include "backend/cpu/attention/index_job.h"

namespace lockstep {

// Chooses the entries that each row attends to, and the candidate blocks. Ranks that share their
// rows divide each row's keys, and then trade only the best of their own.
class CpuIndexer {
 public:
  CpuIndexer(const Config& config, const Place& place, Scratch& scratch);

  void select(const CpuBatch& batch, const Indexer& indexer, Buffer chosen) const;

 private:
  // One of a rank's best keys or blocks.
  struct Offer {
    float score;
    int32_t index;
  };

  // `scores` starts at the first of `rows`, and at this rank's first key.
  static void score_rows(const IndexJob& job, Range rows, Rows<float> scores);
  void choose_own(const IndexJob& job, Range rows, Rows<float> scores) const;
  // Overwrites the row's scores. `work` has room for as many.
  void pick_own_blocks(const IndexJob& job, int row, float* scores, float* work) const;
  void choose_among_ranks(const IndexJob& job) const;
  // The best `wanted` of all ranks' offers. Each stands for `size` keys.
  void merge(const IndexJob& job, int row, const Offer* offers, int size, std::span<int32_t> wanted,
             int thread) const;

  // Rows are scored in waves that fit here, so that scratch does not grow with rows times context.
  size_t score_capacity_;
  float* scores_;
  float* maxima_;      // of the scores' runs of 16
  float* block_work_;  // as large as the scores, in a model with candidates
  Rows<float> selection_work_;
  Rows<int32_t> selected_;
  Rows<Offer> key_offers_;  // [rank, top-k]
  Rows<Offer> block_offers_;
};

}  // namespace lockstep
