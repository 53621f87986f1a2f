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

struct RoutingRule {
  int experts;
  int chosen;
  float scale;
  const float* bias;  // null in a hash layer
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
  float total = 0;
  for (int i = 0; i < rule.chosen; ++i) total += scores[experts[i]];
  for (int i = 0; i < rule.chosen; ++i) weights[i] = scores[experts[i]] / total * rule.scale;
}

}  // namespace lockstep
