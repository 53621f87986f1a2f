#pragma once

// Words 0 to 7 have the low bytes of 32 entries, and words 8 to 11 a nibble for each: its top three
// bits, and one that shifts its codes down, not up. Each half of words 12 and 13 has three bits n
// of four scales 2n + 1, then a nibble of the step. ggml_block.h gives the order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq1M> : GgmlBlock<WeightBlock<WeightFormat::kIq1M>, 256, 56> {
  static constexpr const char* kName = "IQ1_M";
  static constexpr float kStepUnit = 0.125F;
  static constexpr int kScaleCols = 16;

  LOCKSTEP_HOST_DEVICE static uint32_t step_codes(const uint32_t* words) {
    uint32_t code = 0;
    for (int half = 0; half < 4; ++half) code |= bit_field<4>(words + 12, 4 * half + 3) << 4 * half;
    return code;
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int high = bit_field<4>(words + 8, col / 8);
    const int entry = bit_field<8>(words, col / 8) + 256 * (high & 7);
    const int scale = bit_field<16>(words + 12, col / 64) >> col / 16 % 4 * 3 & 7;
    return {8 * book_value<kIq1Book>(entry, col % 8) + 1 - 2 * (high >> 3), 2 * scale + 1};
  }
};

}  // namespace lockstep
