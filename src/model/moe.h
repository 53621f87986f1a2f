#pragma once

#include <span>

#include "model/expert_waves.h"

namespace lockstep {

// The mixture of experts. Each (token, expert) pair has an output row of its own, and a token adds
// its rows in the order of its experts, the shared one last. So experts may run in any order.
class Moe {
 public:
  Moe(const Config& config, ExpertStore& store, Scratch& scratch);

  // Starts reading the experts that the plan's first hash layers will need.
  void expect_hashed(const Pass& pass) { waves_.begin_step(pass); }
  Rows<float> run(const Pass& pass, const LayerWeights& layer, const Activations& x);

 private:
  using Share = ExpertWaves::Share;

  void run_wave(const Pass& pass, std::span<const Share> wave, const Activations& x) const;

  Router router_;
  ExpertWaves waves_;
  Activations hidden_;  // the gate branch, then the product of both
  Rows<float> up_;
  Rows<float> pair_outputs_;
  Rows<const float*> terms_;
  Rows<float> output_;
};

}  // namespace lockstep
