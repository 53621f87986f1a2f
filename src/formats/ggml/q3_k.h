#pragma once

// Words 0 to 7 have the top bit of each code + 4, and words 8 to 23 its low two. Words 24 and 25
// have the low nibbles of 16 scales + 32, and word 26 their top two bits. The step follows.
// ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ3K> : GgmlBlock<WeightBlock<WeightFormat::kQ3K>, 256, 110> {
  static constexpr const char* kName = "Q3_K";
  static constexpr bool kLoneStepLeads = false;
  static constexpr int kScaleCols = 16;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int run = col / 16;
    const int low = bit_field<8>(words + 24, run % 8) >> run / 8 * 4 & 15;
    const int high = bit_field<8>(words + 26, run % 4) >> run / 4 * 2 & 3;
    return {two_bits_of(words + 8, col) + 4 * top_bit_of(words, col) - 4, low + 16 * high - 32};
  }
};

}  // namespace lockstep
