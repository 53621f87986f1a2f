#pragma once

// A step, then the low bytes of 32 entries in words 0 to 7. Words 8 to 11 have a half for each 32
// columns: its four entries' top three bits, three bits n of the scale 2n + 1, and a bit that
// shifts the codes down, not up. ggml_block.h gives the order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq1S> : GgmlBlock<WeightBlock<WeightFormat::kIq1S>, 256, 50> {
  static constexpr const char* kName = "IQ1_S";
  static constexpr float kStepUnit = 0.125F;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int half = bit_field<16>(words + 8, col / 32);
    const int entry = bit_field<8>(words, col / 8) + 256 * (half >> col / 8 % 4 * 3 & 7);
    return {8 * book_value<kIq1Book>(entry, col % 8) + 1 - 2 * (half >> 15),
            2 * (half >> 12 & 7) + 1};
  }
};

}  // namespace lockstep
