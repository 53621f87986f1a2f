#include "model/router.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

void route_token(const Kernels& kernels, const Config& config, const float* bias,
                 const int32_t* hashed, float* logits, float* work, int32_t* experts,
                 float* weights) {
  const int chosen = config.experts_per_token;
  float* scores = logits;
  kernels.sqrt_softplus(logits, round_up(config.experts, kLanes), scores);
  if (hashed != nullptr) {
    std::copy_n(hashed, chosen, experts);
    std::sort(experts, experts + chosen);
  } else {
    // The bias selects, but does not weigh.
    for (int expert = 0; expert < config.experts; ++expert)
      work[expert] = scores[expert] + bias[expert];
    kernels.top_k(work, config.experts, chosen, experts);
  }
  float total = 0;
  for (int i = 0; i < chosen; ++i) total += scores[experts[i]];
  for (int i = 0; i < chosen; ++i) weights[i] = scores[experts[i]] / total * config.routed_scale;
}

Router::Router(const Config& config, Scratch& scratch)
    : logits_(scratch.rows<float>(config.experts)),
      work_(scratch.rows<float>(config.experts)),
      experts_(scratch.rows<int32_t>(config.experts_per_token + 1)),
      weights_(scratch.rows<float>(config.experts_per_token + 1)),
      pairs_(scratch.rows<int32_t>(config.experts_per_token + 1)),
      rows_of_pairs_(scratch.arena().take<int32_t>(size_t{1} * scratch.capacity().rows *
                                                   (config.experts_per_token + 1))),
      first_pairs_(scratch.arena().take<int32_t>(config.experts + 3)) {}

void Router::route(const Pass& pass, const LayerWeights& layer, const Activations& x) const {
  const Config& config = pass.config;
  pass.multiply_own(layer.moe.gate, x, logits_);
  pass.finish();
  pass.for_own_rows([&](int row) {
    const int32_t* hashed =
        layer.moe.bias == nullptr ? pass.plan.hash_experts_of(layer.number, row) : nullptr;
    route_token(pass.kernels, config, layer.moe.bias, hashed, logits_[row], work_[row],
                experts_[row], weights_[row]);
    experts_[row][config.experts_per_token] = config.experts;
    weights_[row][config.experts_per_token] = 1;
  });
  // Every rank has a part of every expert, so it needs every row.
  const Split cols = Split::everyone(config.hidden_size);
  pass.move(x, {pass.owners, cols}, {pass.all_rows(), cols});
  pass.share_rows(experts_, config.experts_per_token + 1);
  pass.share_rows(weights_, config.experts_per_token + 1);
  pass.finish();
  sort_by_expert(pass);
  pass.observe("expert choice", layer.number, experts_, config.experts_per_token);
  pass.observe("expert weights", layer.number, weights_, config.experts_per_token);
}

void Router::sort_by_expert(const Pass& pass) const {
  // A counting sort. Counts start two places on, so that the cursors end as the next expert's
  // start.
  const int choices = pass.config.experts_per_token + 1;
  int32_t* const end = first_pairs_ + pass.config.experts + 3;
  std::fill(first_pairs_, end, 0);
  for (int row = 0; row < pass.plan.rows; ++row) {
    for (int i = 0; i < choices; ++i) ++first_pairs_[experts_[row][i] + 2];
  }
  std::partial_sum(first_pairs_, end, first_pairs_);
  for (int row = 0; row < pass.plan.rows; ++row) {
    for (int i = 0; i < choices; ++i) {
      pairs_[row][i] = first_pairs_[experts_[row][i] + 1]++;
      rows_of_pairs_[pairs_[row][i]] = row;
    }
  }
}

}  // namespace lockstep
