#pragma once

// A step, then 4 words of nibbles, each its code + 8. ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ4_0> : GgmlBlock<WeightBlock<WeightFormat::kQ4_0>, 32, 18> {
  static constexpr const char* kName = "Q4_0";

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    return {nibble_of(words, col) - 8};
  }
};

}  // namespace lockstep
