#include "backend/rotary.h"

#include <algorithm>
#include <cmath>

#include "base/exact_math.h"

namespace lockstep {

Rotary::Rotary(const Config& config, bool compressed) {
  constexpr int kPairs = kRotaryDims / 2;
  const double log_base = exact_log(compressed ? config.compress_rope_theta : config.rope_theta);
  for (int i = 0; i < kPairs; ++i) frequencies_[i] = exact_exp(-log_base * i / kPairs);

  const YarnConfig& yarn = config.yarn;
  if (!compressed || yarn.factor == 1) return;
  // The pair that turns `turns` times over the original context.
  const auto pair_with = [&](double turns) {
    return kPairs * exact_log(yarn.original_max_positions / (2 * kPi * turns)) / log_base;
  };
  const double low = std::max(std::floor(pair_with(yarn.beta_fast)), 0.0);
  double high = std::min(std::ceil(pair_with(yarn.beta_slow)), kRotaryDims - 1.0);
  if (high == low) high += 0.001;
  for (int i = 0; i < kPairs; ++i) {
    const double ramp = std::clamp((i - low) / (high - low), 0.0, 1.0);
    frequencies_[i] *= 1 - ramp + ramp / yarn.factor;
  }
}

Rotation Rotary::at(int position) const {
  Rotation rotation{};
  for (size_t i = 0; i < frequencies_.size(); ++i) {
    const SinCos turn = exact_sincos(position * frequencies_[i]);
    rotation.cos[2 * i] = rotation.cos[2 * i + 1] = static_cast<float>(turn.cos);
    rotation.sin[2 * i] = static_cast<float>(-turn.sin);
    rotation.sin[2 * i + 1] = static_cast<float>(turn.sin);
  }
  return rotation;
}

}  // namespace lockstep
