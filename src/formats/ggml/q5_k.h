#pragma once

// As Q4_K, but words 4 to 11 have a fifth bit of each code, and words 12 to 43 the nibbles.
// ggml_block.h gives the order of operations.

#include "formats/ggml/q4_k.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ5K> : GgmlBlock<WeightBlock<WeightFormat::kQ5K>, 256, 176> {
  static constexpr const char* kName = "Q5_K";
  static constexpr int kStepWord = 0;
  static constexpr bool kHasOffsets = true;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    WeightFactors found = q4_k_factors(words + 1, words + 12, col);
    found.code += 16 * top_bit_of(words + 4, col);
    return found;
  }
};

}  // namespace lockstep
