#pragma once

// Word 0 has the steps, words 1 to 3 a scale and an offset of six bits for each 32 columns, and
// words 4 to 35 the codes, of which 32 bytes hold 64. ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

LOCKSTEP_HOST_DEVICE inline WeightFactors q4_k_factors(const uint32_t* scales,
                                                       const uint32_t* nibbles, int col) {
  const int group = col / 32;
  const int code = bit_field<8>(nibbles, group / 2 * 32 + col % 32) >> group % 2 * 4 & 15;
  const int scale = bit_field<8>(scales, group % 4);
  const int offset = bit_field<8>(scales + 1, group % 4);
  if (group < 4) return {code, scale & 63, offset & 63};
  const int low = bit_field<8>(scales + 2, group % 4);
  return {code, (low & 15) + 16 * (scale >> 6), (low >> 4) + 16 * (offset >> 6)};
}

template <>
struct WeightBlock<WeightFormat::kQ4K> : GgmlBlock<WeightBlock<WeightFormat::kQ4K>, 256, 144> {
  static constexpr const char* kName = "Q4_K";
  static constexpr int kStepWord = 0;
  static constexpr bool kHasOffsets = true;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    return q4_k_factors(words + 1, words + 4, col);
  }
};

}  // namespace lockstep
