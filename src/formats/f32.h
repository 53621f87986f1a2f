#pragma once

// A row of a block is 128 floats.
//
// Matmul, with floats only:
//   total = total + s, where s starts at 0 in each block, and s = fma(weight, x, s) by column

#include "formats/scalars.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kF32> {
  static constexpr const char* kName = "F32";
  static constexpr int kCols = kBlockCols;
  static constexpr int kLines = 128;
  static constexpr int kBytes = kLines * kLineBytes;
  static constexpr int kBits = 32;
  static constexpr int kStoredCols = 1;
  static constexpr int kStoredBytes = 4;
  static constexpr bool kIntegerMatmul = false;

  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
    copy_stored_groups<WeightBlock>(source, row, first_col, words);
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    return float_of_bits(block_word(block, col, row));
  }

  LOCKSTEP_HOST_DEVICE static void decode_stored(const std::byte* stored, float* out) {
    *out = element_at<float>(stored, 0);
  }
};

}  // namespace lockstep
