#pragma once

#include "model/pass.h"
#include "model/weights.h"

namespace lockstep {

// Chooses one token's experts, in ascending order, and weighs them. `hashed` holds a hash layer's
// choice and is null elsewhere. `logits` is the gate's result, and `work` has room for as many;
// both are padded to whole vectors and are overwritten.
void route_token(const Kernels& kernels, const Config& config, const float* bias,
                 const int32_t* hashed, float* logits, float* work, int32_t* experts,
                 float* weights);

// The experts and weights of a step's rows, and the same pairs sorted by expert. The shared expert
// counts as number config.experts, and is every row's last choice.
class Router {
 public:
  Router(const Config& config, Scratch& scratch);

  void route(const Pass& pass, const LayerWeights& layer, const Activations& x) const;

  // The pairs of an expert are numbered from first_pair(expert) to first_pair(expert + 1).
  int first_pair(int expert) const { return first_pairs_[expert]; }
  const int32_t* rows_of_pairs() const { return rows_of_pairs_; }
  // Each has experts_per_token + 1 values.
  const int32_t* pairs_of(int row) const { return pairs_[row]; }
  const float* weights_of(int row) const { return weights_[row]; }

 private:
  void sort_by_expert(const Pass& pass) const;

  Rows<float> logits_;
  Rows<float> work_;
  Rows<int32_t> experts_;
  Rows<float> weights_;
  Rows<int32_t> pairs_;
  int32_t* rows_of_pairs_;
  int32_t* first_pairs_;
};

}  // namespace lockstep
