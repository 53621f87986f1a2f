#pragma once

// Words 0 to 3 have a nibble of scale and one of offset for each 16 columns, words 4 to 19 codes of
// two bits, and word 20 the steps. ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ2K> : GgmlBlock<WeightBlock<WeightFormat::kQ2K>, 256, 84> {
  static constexpr const char* kName = "Q2_K";
  static constexpr int kStepWord = 20;
  static constexpr int kScaleCols = 16;
  static constexpr bool kHasOffsets = true;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int both = bit_field<8>(words, col / 16);
    return {two_bits_of(words + 4, col), both & 15, both >> 4};
  }
};

}  // namespace lockstep
