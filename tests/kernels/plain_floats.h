#pragma once

// The model's small floats, by their definitions and by search. Shares no code with the kernels.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace lockstep::testing {

inline double e4m3_value(int code) {
  const int exponent = code >> 3 & 15;
  const int mantissa = code & 7;
  const double size =
      exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
  return (code & 0x80) != 0 ? -size : size;
}

inline double e2m1_value(int code) {
  constexpr double kGrid[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kGrid[code & 7] : kGrid[code & 7];
}

inline float bf16_value(uint32_t code) { return std::bit_cast<float>(code << 16); }

inline double e8m0_value(int byte) { return std::ldexp(1.0, byte - 127); }

// The nearest of the positive codes from `first` to `last`, with x's sign. Ties go to even codes.
template <typename ValueOf>
double nearest_value(double x, int first, int last, ValueOf value_of) {
  int best = first;
  for (int code = first + 1; code <= last; ++code) {
    const double gain =
        std::abs(value_of(best) - std::abs(x)) - std::abs(value_of(code) - std::abs(x));
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
  }
  return std::copysign(value_of(best), x);
}

inline float nearest_bf16(float x) {
  const int below = std::bit_cast<int>(std::abs(x)) >> 16;
  return static_cast<float>(nearest_value(x, below, below + 1, bf16_value));
}

// Rounds each block to a format whose codes end at `last`, under a power-of-two scale.
template <typename ValueOf>
void round_blocks(std::span<float> x, size_t block, float floor, int last, ValueOf value_of) {
  for (size_t first = 0; first < x.size(); first += block) {
    float largest = floor;
    for (const float value : x.subspan(first, block)) largest = std::max(largest, std::abs(value));
    // DeepSeek's code multiplies by the reciprocal, in float.
    const float least_scale = largest * (1 / static_cast<float>(value_of(last)));
    double scale = 0x1p-127;
    while (scale < least_scale) scale *= 2;
    for (float& value : x.subspan(first, block)) {
      value = static_cast<float>(scale * nearest_value(value / scale, 0, last, value_of));
    }
  }
}

inline void round_to_e4m3(std::span<float> x, size_t block) {
  round_blocks(x, block, 1e-4F, 0x7E, e4m3_value);
}

inline void round_to_e2m1(std::span<float> x) { round_blocks(x, 32, 6 * 0x1p-126F, 7, e2m1_value); }

// V4.1's entries: blocks of 16 under the nearest E4M3 scale. DeepSeek's code divides, in float.
inline void round_to_scaled_e2m1(std::span<float> x) {
  for (size_t first = 0; first < x.size(); first += 16) {
    float largest = 6 * 0x1p-9F;
    for (const float value : x.subspan(first, 16)) largest = std::max(largest, std::abs(value));
    const auto scale =
        static_cast<float>(nearest_value(std::min(largest / 6, 448.0F), 0, 0x7E, e4m3_value));
    for (float& value : x.subspan(first, 16)) {
      value = scale * static_cast<float>(
                          nearest_value(std::clamp(value / scale, -6.0F, 6.0F), 0, 7, e2m1_value));
    }
  }
}

}  // namespace lockstep::testing
