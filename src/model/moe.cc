#include "model/moe.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int kLeastWavePairs = 256;
// Experts on disk: one wave is multiplied while about two more are on their way.
constexpr int kDiskWaveExperts = 16;
constexpr int kExpectedExperts = 3 * kDiskWaveExperts;
// With this many pairs for each expert, nearly all of a layer's experts will be chosen.
constexpr int kPairsThatNeedAll = 3;

int wave_capacity(const Config& config, const Capacity& capacity) {
  return std::min(capacity.rows * (config.experts_per_token + 1),
                  std::max(capacity.rows, kLeastWavePairs));
}

}  // namespace

Moe::Moe(const Config& config, ExpertStore& store, Scratch& scratch)
    : store_(store),
      most_fetched_(scratch.capacity().expert_slots == INT_MAX
                        ? config.experts
                        : std::min(kDiskWaveExperts, scratch.capacity().expert_slots)),
      router_(config, scratch),
      wave_pairs_(wave_capacity(config, scratch.capacity())),
      hidden_(
          scratch.activations(config.expert_width, 1, config.experts_per_token + 1, wave_pairs_)),
      up_(scratch.rows<float>(config.expert_width, config.experts_per_token + 1, wave_pairs_)),
      pair_outputs_(scratch.rows<float>(config.hidden_size, config.experts_per_token + 1)),
      terms_(scratch.rows<const float*>(config.experts_per_token + 1)),
      output_(scratch.rows<float>(config.hidden_size)) {
  wave_.reserve(config.experts + 1);
  fetched_.reserve(config.experts);
}

void Moe::expect_hashed(const Pass& pass) const {
  if (store_.all_in_memory()) return;
  const Config& config = pass.config;
  const int pairs = pass.plan.rows * config.experts_per_token;
  for (int layer = 0; layer < config.hash_layers && (layer + 1) * pairs <= kExpectedExperts;
       ++layer) {
    const int32_t* experts = pass.plan.hash_experts_of(layer, 0);
    for (int i = 0; i < pairs; ++i) store_.expect(layer * config.experts + experts[i]);
  }
}

// Announces the next experts that the step will need, running on into the next layer in a prefill.
void Moe::expect_from(const Pass& pass, const LayerWeights& layer, int expert) const {
  const Config& config = pass.config;
  const bool needs_all =
      pass.plan.rows * config.experts_per_token >= kPairsThatNeedAll * config.experts;
  const int end = config.experts * (needs_all && layer.number + 1 < config.layers ? 2 : 1);
  for (int announced = 0; expert < end && announced < kExpectedExperts; ++expert) {
    if (expert < config.experts && router_.first_pair(expert) == router_.first_pair(expert + 1))
      continue;
    store_.expect(layer.number * config.experts + expert);
    ++announced;
  }
}

int Moe::plan_wave(const Config& config, const LayerWeights& layer, int first_pair) {
  wave_.clear();
  fetched_.clear();
  int pair = first_pair;
  for (int expert = 0; expert <= config.experts; ++expert) {
    const int left = router_.first_pair(expert + 1) - pair;
    if (left <= 0) continue;
    // An expert is split between waves only if it would not fit one.
    const int pairs = std::min(left, wave_pairs_);
    const bool routed = expert < config.experts;
    if (pair + pairs > first_pair + wave_pairs_ || (routed && fetched_.size() == most_fetched_))
      break;
    wave_.push_back({expert, pair, pairs});
    if (routed) fetched_.push_back(layer.number * config.experts + expert);
    pair += pairs;
  }
  return pair;
}

void Moe::run_wave(const Pass& pass, const LayerWeights& layer, const Activations& x) const {
  const Config& config = pass.config;
  const int first = wave_.front().first_pair;
  const auto weights_of = [&](const Share& share) -> const Expert& {
    return share.expert == config.experts ? layer.moe.shared
                                          : store_[layer.number * config.experts + share.expert];
  };

  for (const Share& share : wave_) {
    const int32_t* rows = router_.rows_of_pairs() + share.first_pair;
    const int place = share.first_pair - first;
    pass.products.add({&weights_of(share).gate, x, hidden_.values.from(place), share.pairs, rows});
    pass.products.add({&weights_of(share).up, x, up_.from(place), share.pairs, rows});
  }
  pass.finish();

  const int pairs = wave_.back().first_pair + wave_.back().pairs - first;
  const Range own = pass.own(pass.sharding.expert_width);
  pass.for_rows({0, own.size() > 0 ? pairs : 0}, [&](int pair) {
    pass.kernels.swiglu(hidden_.values[pair] + own.begin, up_[pair] + own.begin,
                        config.swiglu_limit, own.size());
    hidden_.quantize_cols(pass.kernels, pair, own.begin, own.size());
  });
  pass.move(hidden_, {Split::everyone(pairs), pass.sharding.expert_width},
            {Split::everyone(pairs), Split::everyone(config.expert_width)});
  pass.finish();

  for (const Share& share : wave_) {
    pass.products.add({&weights_of(share).down, hidden_.from(share.first_pair - first),
                       pair_outputs_.from(share.first_pair), share.pairs});
  }
  pass.finish();
}

Rows<float> Moe::run(const Pass& pass, const LayerWeights& layer, const Activations& x) {
  const Config& config = pass.config;
  const int choices = config.experts_per_token + 1;
  router_.route(pass, layer, x);
  for (int pair = 0; pair < pass.plan.rows * choices;) {
    pair = plan_wave(config, layer, pair);
    if (!store_.all_in_memory()) expect_from(pass, layer, wave_.front().expert);
    store_.fetch(fetched_, pass.machine);
    run_wave(pass, layer, x);
  }
  const Split cols = Sharding::outputs(config.hidden_size);
  const Range own = pass.own(cols);
  pass.for_all_rows([&](int row) {
    for (int i = 0; i < choices; ++i)
      terms_[row][i] = pair_outputs_[router_.pairs_of(row)[i]] + own.begin;
    pass.kernels.weighted_sum(terms_[row], router_.weights_of(row), choices, own.size(),
                              output_[row] + own.begin);
  });
  pass.move(output_, {pass.all_rows(), cols}, {pass.owners, Split::everyone(cols.count)});
  pass.finish();
  pass.observe("experts", layer.number, output_, config.hidden_size);
  return output_;
}

}  // namespace lockstep
