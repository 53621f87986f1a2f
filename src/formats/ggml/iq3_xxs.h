#pragma once

// A step, then 64 entries of four columns in words 0 to 15. Words 16 to 23 each have 28 signs below
// a nibble n of the scale 2n + 1. Packing chains the signs. ggml_block.h gives the order of
// operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq3Xxs> : GgmlBlock<WeightBlock<WeightFormat::kIq3Xxs>, 256, 98> {
  static constexpr const char* kName = "IQ3_XXS";
  static constexpr float kStepUnit = 0.25F;

  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* words, int stride, int group) {
    uint32_t& signs = words[(16 + group) * stride];
    signs = chain_sign_fields(signs);
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const uint32_t* signs = words + 16 + col / 32;
    return {
        book_value<kIq3XxsBook>(bit_field<8>(words, col / 4), col % 4) * chained_sign(*signs, col),
        2 * bit_field<4>(signs, 7) + 1};
  }
};

}  // namespace lockstep
