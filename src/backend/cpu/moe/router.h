#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// The experts and weights of a step's rows, and the same pairs sorted by expert. The shared expert
// counts as the one after the gate's last, and is every row's last choice.
class Router {
 public:
  Router(const Config& config, Scratch& scratch, Buffers& buffers);

  Routes route(const CpuBatch& batch, const CpuActivations& x, const Gate& gate) const;

  // The pairs of an expert are numbered from first_pair(expert) to first_pair(expert + 1).
  int first_pair(int expert) const { return first_pairs_[expert]; }
  const int32_t* rows_of_pairs() const { return rows_of_pairs_; }
  // Each has experts_per_token + 1 values.
  const int32_t* pairs_of(int row) const { return pairs_[row]; }
  const float* weights_of(int row) const { return weights_[row]; }

 private:
  void sort_by_expert(int rows, const Gate& gate) const;

  Rows<float> logits_;
  Rows<float> work_;
  Rows<int32_t> experts_;
  Rows<float> weights_;
  Rows<int32_t> pairs_;
  int32_t* rows_of_pairs_;
  int32_t* first_pairs_;
  Routes routes_;
};

}  // namespace lockstep
