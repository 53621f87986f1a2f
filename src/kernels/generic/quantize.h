#pragma once

// Rounding activations to int8.

#include "kernels/generic/lanes.h"

namespace lockstep::LOCKSTEP_ISA {

// Of the values, and of the sums of columns 2j and 2j + 1; see QuantizedBlock.
LOCKSTEP_INLINE float max_pair_magnitude(const float* x, int n) {
  Floats largest = zeros();
  for (int i = 0; i < n; i += kLanes) {
    const Floats values = load(x + i);
    largest = max(largest, max(abs(values), abs(values + exchange<1>(values))));
  }
  return max_of_lanes(largest);
}

// Stores one group of whole numbers with its offsets. The block's int8_offset accumulates.
LOCKSTEP_INLINE void store_group(Words first, Words second, int group, QuantizedBlock& block) {
  store_bytes(block.values + group * kGroupCols, first);
  store_bytes(block.values + group * kGroupCols + kLanes, second);
  // The high halves add up the first 16 alone.
  Words sums = first + second + (first << 16);
  sums = sums + exchange<8>(sums);
  sums = sums + exchange<4>(sums);
  sums = sums + exchange<1>(sums);
  uint32_t lanes[kLanes];
  store(lanes, sums);
  // Lanes are cut to 16 bits so that input that is not a number cannot overflow the products.
  const int32_t front = static_cast<int16_t>(lanes[0]);
  const int32_t back = static_cast<int16_t>(lanes[2]);
  block.fp4_pair_offsets[group][0] = static_cast<int16_t>(-kFp4Bias * front);
  block.fp4_pair_offsets[group][1] = static_cast<int16_t>(-kFp4Bias * back);
  block.fp4_offsets[group] = -kFp4Bias * (front + back);
  const auto first_sum = static_cast<int16_t>((lanes[0] + lanes[2] - (front + back)) >> 16);
  block.sums[2 * group] = first_sum;
  block.sums[2 * group + 1] = static_cast<int16_t>(front + back - first_sum);
  block.int8_offset -= 128 * (front + back);
}

inline void quantize(const float* x, int n, QuantizedBlock* out) {
  for (int first = 0; first < n; first += kBlockCols, ++out) {
    const float* values = x + first;
    const int cols = std::min(n - first, kBlockCols);
    const Int8Scale scale = int8_scale(max_pair_magnitude(values, cols));
    if (cols < kBlockCols) *out = {};
    out->scale = scale.step;
    out->int8_offset = 0;
    for (int col = 0; col < cols; col += kGroupCols) {
      store_group(round_to_words(load(values + col) * splat(scale.inverse)),
                  round_to_words(load(values + col + kLanes) * splat(scale.inverse)),
                  col / kGroupCols, *out);
    }
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
