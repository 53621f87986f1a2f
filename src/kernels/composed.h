#pragma once

// The steps of the model that are a few scalar operations around the kernels. Their order of
// operations is part of the arithmetic's definition, as the kernels' is.

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "kernels/kernels.h"

namespace lockstep {

inline constexpr int kMixStreams = 4;
inline constexpr int kMixLogits = kMixStreams * (2 + kMixStreams);

// Adds `count` runs of `size` floats, `stride` apart, in a pairwise tree. The first gets the sum.
inline void add_in_tree(const Kernels& kernels, float* partials, size_t stride, int count,
                        int size) {
  for (int step = 1; step < count; step *= 2) {
    for (int left = 0; left + step < count; left += 2 * step) {
      float* sum = partials + left * stride;
      kernels.add(sum, sum + step * stride, size, sum);
    }
  }
}

// out = the sum of the four streams, each times its weight.
inline void collapse_streams(const Kernels& kernels, const float* streams, const float* weights,
                             int width, float* out) {
  constexpr int32_t kAll[kMixStreams] = {0, 1, 2, 3};
  kernels.weighted_sum(streams, width, kAll, weights, kMixStreams, width, out);
}

struct MixConstants {
  const float* base;
  const float* scale;
  float eps;
  int sinkhorn_iterations;
};

// A sublayer's coefficients, from its normalised logits.
inline StreamMix mix_coefficients(const Kernels& kernels, const MixConstants& constants,
                                  const float* logits) {
  float shifted[kMixLogits];
  for (int i = 0; i < kMixLogits; ++i) {
    shifted[i] = constants.scale[std::min(i / kMixStreams, 2)] * logits[i] + constants.base[i];
  }
  float gates[kLanes];
  kernels.sigmoid(shifted, kLanes, gates);
  float* carry = shifted + 2 * kMixStreams;
  kernels.sinkhorn(carry, constants.sinkhorn_iterations, constants.eps);

  StreamMix mix{};
  for (int i = 0; i < kMixStreams; ++i) {
    mix.pre[i] = gates[i] + constants.eps;
    mix.post[i] = 2 * gates[kMixStreams + i];
    std::copy_n(carry + i * kMixStreams, kMixStreams, mix.carry[i]);
  }
  return mix;
}

// Turns the head's four logits, in a whole vector, into the weights of the streams. `norm` is the
// streams' inverse rms.
inline void head_coefficients(const Kernels& kernels, const MixConstants& constants, float norm,
                              float* gates) {
  for (int i = 0; i < kMixStreams; ++i)
    gates[i] = constants.scale[0] * (gates[i] * norm) + constants.base[i];
  kernels.sigmoid(gates, kLanes, gates);
  for (int i = 0; i < kMixStreams; ++i) gates[i] += constants.eps;
}

// How much of an Engram value one stream takes in, from how well it matches its key.
inline float engram_gate(const Kernels& kernels, const float* stream, const float* key,
                         const float* query_weights, const float* key_weights, int width,
                         float eps) {
  const float match = kernels.weighted_dot(stream, key, query_weights, key_weights, width) *
                      kernels.inverse_rms(stream, width, eps) *
                      kernels.inverse_rms(key, width, eps) / std::sqrt(static_cast<float>(width));
  float gate[kLanes] = {std::copysign(std::sqrt(std::max(std::abs(match), 1e-6F)), match)};
  kernels.sigmoid(gate, kLanes, gate);
  return gate[0];
}

struct RoutingRule {
  int experts;
  int chosen;
  float scale;
  const float* bias;  // null in a hash layer
  bool normalizes = true;
};

// Chooses one token's experts, in ascending order, and weighs them. `hashed` holds a hash layer's
// choice and is null elsewhere. `logits` is the gate's result, and `work` has room for as many;
// both are padded to whole vectors and are overwritten.
inline void route_token(const Kernels& kernels, const RoutingRule& rule, const int32_t* hashed,
                        float* logits, float* work, int32_t* experts, float* weights) {
  float* scores = logits;
  kernels.sqrt_softplus(logits, round_up(rule.experts, kLanes), scores);
  if (hashed != nullptr) {
    std::copy_n(hashed, rule.chosen, experts);
    std::sort(experts, experts + rule.chosen);
  } else {
    // The bias selects, but does not weigh.
    for (int expert = 0; expert < rule.experts; ++expert)
      work[expert] = scores[expert] + rule.bias[expert];
    kernels.top_k(work, rule.experts, rule.chosen, experts);
  }
  float total = rule.normalizes ? 0 : 1;
  for (int i = 0; rule.normalizes && i < rule.chosen; ++i) total += scores[experts[i]];
  for (int i = 0; i < rule.chosen; ++i) weights[i] = scores[experts[i]] / total * rule.scale;
}

}  // namespace lockstep
