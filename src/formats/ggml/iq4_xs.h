#pragma once

// Word 0 has the step and the top two bits of 8 scales + 32, word 1 their low nibbles, and words 2
// to 33 nibbles as in IQ4_NL. ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"
#include "formats/ggml/iq4_nl.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kIq4Xs> : GgmlBlock<WeightBlock<WeightFormat::kIq4Xs>, 256, 136> {
  static constexpr const char* kName = "IQ4_XS";
  static constexpr int kStepWord = 0;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int group = col / 32;
    return {iq4_code(nibble_of(words + 2, col)),
            bit_field<4>(words + 1, group) + 16 * bit_field<2>(words, 8 + group) - 32};
  }
};

}  // namespace lockstep
