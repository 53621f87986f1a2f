#pragma once

#include <span>

#include "model/expert_waves.h"
#include "model/hyper_connection.h"

namespace lockstep {

// The mixture of experts. Each (token, expert) pair has an output row of its own, and a token adds
// its rows in the order of its experts, the shared one last. So experts may run in any order.
class Moe {
 public:
  // `idle` is a buffer that it may write over.
  Moe(const Config& config, ExpertStore& store, Scratch& scratch, Rows<float> idle);

  // Starts reading the experts that the plan's first hash layers will need.
  void expect_hashed(const Pass& pass) { waves_.begin_step(pass); }
  void run(const Pass& pass, const LayerWeights& layer, const Activations& x,
           const HyperConnections::Writer& writer);

 private:
  using Share = ExpertWaves::Share;

  void compute_hidden(const Pass& pass, std::span<const Share> wave, const Activations& x) const;
  void add_up(const Pass& pass, Tile tile) const;
  // Finishes the last wave's products too.
  void sum_and_write(const Pass& pass, const HyperConnections::Writer& writer) const;

  Router router_;
  ExpertWaves waves_;
  Activations hidden_;  // the gate branch, then the product of both
  Rows<float> up_;
  Rows<float> pair_outputs_;
  Rows<float> output_;
};

}  // namespace lockstep
