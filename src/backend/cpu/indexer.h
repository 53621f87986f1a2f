#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// Chooses the entries that each row attends to. Ranks that share their rows divide each row's keys,
// and then trade only the best of their own.
class CpuIndexer {
 public:
  CpuIndexer(const Config& config, const Place& place, Scratch& scratch);

  void select(const CpuBatch& batch, const Indexer& indexer, Buffer chosen) const;

 private:
  struct Candidate {
    float score;
    int32_t key;
  };
  struct Job;

  // `scores` starts at the first of `rows`, and at this rank's first key.
  void score_rows(const Job& job, Range rows, Rows<float> scores) const;
  void choose_own(const Job& job, Range rows, Rows<float> scores) const;
  void choose_among_ranks(const Job& job) const;

  // Rows are scored in waves that fit here, so that scratch does not grow with rows times context.
  size_t score_capacity_;
  float* scores_;
  float* maxima_;  // of the scores' blocks
  Rows<float> selection_work_;
  Rows<int32_t> selected_;
  Rows<Candidate> candidates_;  // [rank, top-k]
};

}  // namespace lockstep
