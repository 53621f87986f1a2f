#pragma once

// A step, then words 0 to 15, whose halves have an entry of nine bits and seven signs. Words 16 and
// 17 have a nibble n of the scale 2n + 1 for each 16 columns. Packing turns each two words into
// four entries' low bytes, and chained signs below the entries' top bits. ggml_block.h gives the
// order of operations.

#include "formats/ggml/code_books.h"
#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq2Xs> : GgmlBlock<WeightBlock<WeightFormat::kIq2Xs>, 256, 74> {
  static constexpr const char* kName = "IQ2_XS";
  static constexpr float kStepUnit = 0.125F;
  static constexpr int kScaleCols = 16;

  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* words, int stride, int group) {
    uint32_t& first = words[2 * group * stride];
    uint32_t& second = words[(2 * group + 1) * stride];
    uint32_t entries = 0, sevens = 0, tops = 0;
    for (int place = 0; place < 4; ++place) {
      const uint32_t half = (place < 2 ? first : second) >> place % 2 * 16;
      entries |= (half & 0xFF) << 8 * place;
      tops |= (half >> 8 & 1) << place;
      sevens |= (half >> 9 & 0x7F) << 8 * place;
    }
    first = entries;
    second = chain_signs(sevens) | tops << 28;
  }

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const uint32_t* group = words + col / 32 * 2;
    const int place = col / 8 % 4;
    const int entry = bit_field<8>(group, place) + 256 * bit_field<1>(group + 1, 28 + place);
    return {book_value<kIq2XsBook>(entry, col % 8) * chained_sign(group[1], col),
            2 * bit_field<4>(words + 16, col / 16) + 1};
  }
};

}  // namespace lockstep
