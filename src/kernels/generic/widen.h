#pragma once

// An FP4 block as an int8 block that gives the same bits, for instruction sets that then multiply
// it sooner. If a row's four scales lie within three octaves, its weights are whole numbers up to
// 96 times the smallest, and the FP4 definition's sum over groups is exact, as the int8 one's is.

#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

// Returns false if some row's scales lie further apart, or near the ends of a float's range.
inline bool widen_fp4_block(const std::byte* block, std::byte* out) {
  Floats scales[kBlockGroups];
  for (int group = 0; group < kBlockGroups; ++group) scales[group] = fp4_scales(block, group);
  const Words least = as_words(min(min(scales[0], scales[1]), min(scales[2], scales[3]))) >> 23;
  const Words most = as_words(max(max(scales[0], scales[1]), max(scales[2], scales[3]))) >> 23;
  if ((greater_mask(most - least, splat_word(3)) | greater_mask(splat_word(2), least) |
       greater_mask(most, splat_word(200))) != 0) {
    return false;
  }
  for (int line = 0; line < 16; ++line) {
    const Words shifts = (as_words(scales[line / 4]) >> 23) - least;
    const Words packed = load_words(block + line * kLineBytes);
    store(out + 2 * line * kLineBytes, widen_fp4_weights(decode_fp4_weights(packed), shifts));
    store(out + (2 * line + 1) * kLineBytes,
          widen_fp4_weights(decode_fp4_weights(packed >> 4), shifts));
  }
  store(out + 32 * kLineBytes, power_of_two(least - splat_word(1)));
  return true;
}

}  // namespace lockstep::LOCKSTEP_ISA
