#pragma once

// A step, then the low bytes of 64 entries of four columns in words 0 to 15, their top bits in
// words 16 and 17, signs in words 18 to 25, and a nibble n of the scale 2n + 1 for each 32 columns
// in word 26. Packing spreads the signs. ggml_block.h gives the order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq3S> : GgmlBlock<WeightBlock<WeightFormat::kIq3S>, 256, 110> {
  static constexpr const char* kName = "IQ3_S";

  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* words, int stride, int group) {
    uint32_t& signs = words[(18 + group) * stride];
    signs = spread_signs(signs);
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int entry = bit_field<8>(words, col / 4) + 256 * bit_field<1>(words + 16, col / 4);
    return {book_value<kIq3SBook>(entry, col % 4) * spread_sign(words[18 + col / 32], col),
            2 * bit_field<4>(words + 26, col / 32) + 1};
  }
};

}  // namespace lockstep
