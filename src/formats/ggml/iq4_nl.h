#pragma once

// A step, then 4 words of nibbles, each of which picks one of 16 codes. ggml_block.h gives the
// order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

// These codes are ggml's, as the code books are.
LOCKSTEP_HOST_DEVICE constexpr int iq4_code(int nibble) {
  constexpr int8_t kCodes[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};
  return kCodes[nibble];
}

template <>
struct WeightBlock<WeightFormat::kIq4Nl> : GgmlBlock<WeightBlock<WeightFormat::kIq4Nl>, 32, 18> {
  static constexpr const char* kName = "IQ4_NL";

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    return {iq4_code(nibble_of(words, col))};
  }
};

}  // namespace lockstep
