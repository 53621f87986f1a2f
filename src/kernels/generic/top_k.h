#pragma once

// Selection by bisection: each round counts the scores above a threshold, 16 at a time.

#include "kernels/generic/lanes.h"

namespace lockstep::LOCKSTEP_ISA {

// Signed integers in the order of the floats. Both zeros give 0, and nothing gives INT_MIN.
LOCKSTEP_INLINE Words sort_keys(Floats scores) {
  const Words negative = as_words(scores) >> 31;
  return (as_words(abs(scores)) ^ (splat_word(0) - negative)) + negative;
}

inline int count_above(const float* keys, int n, int32_t threshold) {
  int count = 0;
  for (int i = 0; i < n; i += kLanes) {
    count += std::popcount(greater_mask(load_words(keys + i), splat_word(threshold)));
  }
  return count;
}

inline void top_k(float* scores, int n, int k, int32_t* indices) {
  for (int i = 0; i < n; i += kLanes) store(scores + i, sort_keys(load(scores + i)));
  constexpr int32_t kPadding = INT_MIN;
  for (int i = n; i % kLanes != 0; ++i) std::memcpy(scores + i, &kPadding, sizeof kPadding);

  // At least k keys lie above `low`, and `certain` of them, at most k, above `high`.
  int64_t low = INT_MIN;
  int64_t high = INT_MAX;
  int certain = 0;
  while (high - low > 1 && certain < k) {
    const auto middle = static_cast<int32_t>((low + high) >> 1);
    const int count = count_above(scores, n, middle);
    if (count > k) {
      low = middle;
    } else {
      high = middle;
      certain = count;
    }
  }

  int ties = k - certain;
  for (int i = 0; i < n; i += kLanes) {
    const Words keys = load_words(scores + i);
    const uint32_t sure = greater_mask(keys, splat_word(static_cast<uint32_t>(high)));
    uint32_t candidates =
        ties > 0 ? greater_mask(keys, splat_word(static_cast<uint32_t>(low))) : sure;
    for (; candidates != 0; candidates &= candidates - 1) {
      const int lane = std::countr_zero(candidates);
      if ((sure >> lane & 1) != 0 || ties-- > 0) *indices++ = i + lane;
    }
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
