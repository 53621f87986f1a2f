#pragma once

// A step, then the low bytes of 32 entries in words 0 to 7, signs in words 8 to 15, the entries'
// top two bits in words 16 and 17, and a nibble n of the scale 2n + 1 for each 16 columns in words
// 18 and 19. Packing spreads the signs. ggml_block.h gives the order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq2S> : GgmlBlock<WeightBlock<WeightFormat::kIq2S>, 256, 82> {
  static constexpr const char* kName = "IQ2_S";
  static constexpr float kStepUnit = 0.125F;
  static constexpr int kScaleCols = 16;

  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* words, int stride, int group) {
    uint32_t& signs = words[(8 + group) * stride];
    signs = spread_signs(signs);
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int entry = bit_field<8>(words, col / 8) + 256 * bit_field<2>(words + 16, col / 8);
    return {book_value<kIq2SBook>(entry, col % 8) * spread_sign(words[8 + col / 32], col),
            2 * bit_field<4>(words + 18, col / 16) + 1};
  }
};

}  // namespace lockstep
