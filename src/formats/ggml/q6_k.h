#pragma once

// Words 0 to 31 have the low nibble of each code + 32, of which 64 bytes hold 128, words 32 to 47
// its top two bits, and words 48 to 51 a signed byte of scale for each 16 columns. The step
// follows. ggml_block.h gives the order of operations.

#include "formats/ggml/ggml_block.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kQ6K> : GgmlBlock<WeightBlock<WeightFormat::kQ6K>, 256, 210> {
  static constexpr const char* kName = "Q6_K";
  static constexpr bool kLoneStepLeads = false;
  static constexpr int kScaleCols = 16;

  LOCKSTEP_HOST_DEVICE static WeightFactors factors(const uint32_t* words, int col) {
    const int low = bit_field<8>(words, col / 128 * 64 + col % 64) >> col / 64 % 2 * 4 & 15;
    return {low + 16 * two_bits_of(words + 32, col) - 32,
            (bit_field<8>(words + 48, col / 16) ^ 128) - 128};
  }
};

}  // namespace lockstep
