#pragma once

#include <span>
#include <vector>

#include "model/router.h"

namespace lockstep {

// Cuts a layer's (token, expert) pairs into waves that fit the caches, and the memory for experts
// that come from disk. Every rank cuts the same waves, because each has a collective.
class ExpertWaves {
 public:
  // Some of one expert's pairs. A wave's shares come in no particular order of pairs.
  struct Share {
    const Expert* weights;
    int first_pair;
    int pairs;
    int place;  // the first of its rows in the wave's buffers, right after those of the last share
  };

  ExpertWaves(const Config& config, ExpertStore& store, const Router& router,
              const Capacity& capacity);

  // In one wave.
  int most_pairs() const { return most_pairs_; }

  // Starts reading the experts that the plan's first hash layers will need.
  void begin_step(const Pass& pass);
  // Call it once the router has routed the layer.
  void begin_layer(const Pass& pass, const LayerWeights& layer);
  // The next wave, whose weights stay in memory until the next call. Call it until it is empty.
  std::span<const Share> next(const Pass& pass);

 private:
  void expect_from(const Pass& pass, int expert) const;

  ExpertStore& store_;
  const Router& router_;
  size_t most_fetched_;
  int most_pairs_;
  const LayerWeights* layer_ = nullptr;
  int next_pair_ = 0;
  std::vector<Share> wave_;
  std::vector<int32_t> fetched_;
};

}  // namespace lockstep
