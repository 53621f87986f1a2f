#pragma once

#include <vector>

#include "model/router.h"

namespace lockstep {

// The mixture of experts. Each (token, expert) pair has an output row of its own, and a token adds
// its rows in the order of its experts, the shared one last. So experts may run in any order: they
// run in waves that fit the caches, and the memory for experts that come from disk.
class Moe {
 public:
  Moe(const Config& config, ExpertStore& store, Scratch& scratch);

  // Starts reading the experts that the plan's first hash layers will need.
  void expect_hashed(const Pass& pass) const;
  Rows<float> run(const Pass& pass, const LayerWeights& layer, const Activations& x);

 private:
  struct Share {
    int expert;
    int first_pair;
    int pairs;
  };

  // Fills wave_ and fetched_ with the pairs from `first_pair` on, and returns where they end.
  int plan_wave(const Config& config, const LayerWeights& layer, int first_pair);
  void expect_from(const Pass& pass, const LayerWeights& layer, int expert) const;
  void run_wave(const Pass& pass, const LayerWeights& layer, const Activations& x) const;

  ExpertStore& store_;
  size_t most_fetched_;
  Router router_;
  int wave_pairs_;
  std::vector<Share> wave_;
  std::vector<int32_t> fetched_;
  Activations hidden_;  // the gate branch, then the product of both
  Rows<float> up_;
  Rows<float> pair_outputs_;
  Rows<const float*> terms_;
  Rows<float> output_;
};

}  // namespace lockstep
