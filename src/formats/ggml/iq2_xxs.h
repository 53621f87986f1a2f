#pragma once

// A step, then two words for each 32 columns: four entries, and 28 signs below a nibble n of the
// scale 2n + 1. Packing chains the signs. ggml_block.h gives the order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq2Xxs> : GgmlBlock<WeightBlock<WeightFormat::kIq2Xxs>, 256, 66> {
  static constexpr const char* kName = "IQ2_XXS";
  static constexpr float kStepUnit = 0.125F;

  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* words, int stride, int group) {
    uint32_t& signs = words[(2 * group + 1) * stride];
    signs = chain_sign_fields(signs);
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const uint32_t* group = words + col / 32 * 2;
    return {book_value<kIq2XxsBook>(bit_field<8>(group, col / 8 % 4), col % 8) *
                chained_sign(group[1], col),
            2 * bit_field<4>(group + 1, 7) + 1};
  }
};

}  // namespace lockstep
