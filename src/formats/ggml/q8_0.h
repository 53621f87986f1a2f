#pragma once

// A step, then 8 words of signed bytes. Like FP8, it is recoded in int8 precision. ggml_block.h
// gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ8_0> : GgmlBlock<WeightBlock<WeightFormat::kQ8_0>, 32, 34> {
  static constexpr const char* kName = "Q8_0";
  static constexpr bool kIntegerMatmul = false;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    return {(bit_field<8>(words, col) ^ 128) - 128};
  }
};

}  // namespace lockstep
