#include "model/expert_waves.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int kLeastWavePairs = 256;
// Experts on disk: one wave is multiplied while about two more are on their way.
constexpr int kDiskWaveExperts = 16;
constexpr int kExpectedExperts = 3 * kDiskWaveExperts;
// With this many pairs for each expert, nearly all of a layer's experts will be chosen.
constexpr int kPairsThatNeedAll = 3;

}  // namespace

ExpertWaves::ExpertWaves(const Config& config, ExpertStore& store, const Router& router,
                         const Capacity& capacity)
    : store_(store),
      router_(router),
      most_fetched_(capacity.expert_slots == INT_MAX
                        ? config.experts
                        : std::min(kDiskWaveExperts, capacity.expert_slots)),
      most_pairs_(std::min(capacity.rows * (config.experts_per_token + 1),
                           std::max(capacity.rows, kLeastWavePairs))) {
  wave_.reserve(config.experts + 1);
  fetched_.reserve(config.experts);
}

void ExpertWaves::begin_step(const Pass& pass) {
  if (store_.all_in_memory()) return;
  const Config& config = pass.config;
  const int pairs = pass.plan.rows * config.experts_per_token;
  for (int layer = 0; layer < config.hash_layers && (layer + 1) * pairs <= kExpectedExperts;
       ++layer) {
    const int32_t* experts = pass.plan.hash_experts_of(layer, 0);
    for (int i = 0; i < pairs; ++i) store_.expect(layer * config.experts + experts[i]);
  }
}

void ExpertWaves::begin_layer(const Pass& /*pass*/, const LayerWeights& layer) {
  layer_ = &layer;
  next_pair_ = 0;
}

// Announces the next experts that the step will need, running on into the next layer in a prefill.
void ExpertWaves::expect_from(const Pass& pass, int expert) const {
  const Config& config = pass.config;
  const bool needs_all =
      pass.plan.rows * config.experts_per_token >= kPairsThatNeedAll * config.experts;
  const int end = config.experts * (needs_all && layer_->number + 1 < config.layers ? 2 : 1);
  for (int announced = 0; expert < end && announced < kExpectedExperts; ++expert) {
    if (expert < config.experts && router_.first_pair(expert) == router_.first_pair(expert + 1))
      continue;
    store_.expect(layer_->number * config.experts + expert);
    ++announced;
  }
}

std::span<const ExpertWaves::Share> ExpertWaves::next(const Pass& pass) {
  const Config& config = pass.config;
  wave_.clear();
  fetched_.clear();
  int place = 0;
  for (int expert = 0; expert <= config.experts; ++expert) {
    const int left = router_.first_pair(expert + 1) - next_pair_;
    if (left <= 0) continue;
    // An expert is split between waves only if it would not fit one.
    const int pairs = std::min(left, most_pairs_);
    const bool routed = expert < config.experts;
    if (place + pairs > most_pairs_ || (routed && fetched_.size() == most_fetched_)) break;
    if (wave_.empty() && !store_.all_in_memory()) expect_from(pass, expert);
    const int32_t id = layer_->number * config.experts + expert;
    wave_.push_back({routed ? &store_[id] : &layer_->moe.shared, next_pair_, pairs, place});
    if (routed) fetched_.push_back(id);
    next_pair_ += pairs;
    place += pairs;
  }
  store_.fetch(fetched_, pass.machine);
  return wave_;
}

}  // namespace lockstep
