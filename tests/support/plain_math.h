#pragma once

// The formulas that both models share, in doubles. It shares no arithmetic with the engine.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "checkpoint/config.h"

namespace lockstep::testing::plain {

using Vector = std::vector<double>;
using View = std::span<const double>;

inline View part(View whole, int index, size_t size) { return whole.subspan(index * size, size); }

inline double dot(View a, View b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

inline Vector rms(View x, double eps) {
  const double size = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + eps);
  Vector y(x.begin(), x.end());
  for (double& value : y) value /= size;
  return y;
}

inline Vector attend(const Vector& query, const std::vector<Vector>& rows, double sink) {
  Vector sum(query.size());
  double total = std::exp(sink);
  for (const Vector& row : rows) {
    const double weight = std::exp(dot(query, row) / std::sqrt(query.size()));
    total += weight;
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * row[i];
  }
  for (double& value : sum) value /= total;
  return sum;
}

inline double frequency(int pair, const Config& config, bool compressed) {
  if (!compressed) return std::pow(config.rope_theta, -pair / 32.0);
  const double theta = config.compress_rope_theta;
  const YarnConfig& yarn = config.yarn;
  const auto pair_with = [&](double turns) {
    return 32 * std::log(yarn.original_max_positions / (2 * std::numbers::pi * turns)) /
           std::log(theta);
  };
  const double low = std::max(std::floor(pair_with(yarn.beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_with(yarn.beta_slow)), 63.0);
  const double ramp = std::clamp((pair - low) / (high - low), 0.0, 1.0);
  return std::pow(theta, -pair / 32.0) * (1 - ramp + ramp / yarn.factor);
}

inline Vector rotated(View x, int position, const Config& config, bool compressed) {
  Vector y(x.begin(), x.end());
  for (int pair = 0; pair < kRotaryDims / 2; ++pair) {
    const size_t i = x.size() - kRotaryDims + size_t{2} * pair;
    const double angle = position * frequency(pair, config, compressed);
    y[i] = x[i] * std::cos(angle) - x[i + 1] * std::sin(angle);
    y[i + 1] = x[i] * std::sin(angle) + x[i + 1] * std::cos(angle);
  }
  return y;
}

}  // namespace lockstep::testing::plain
