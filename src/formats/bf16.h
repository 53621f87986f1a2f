#pragma once

// A row of a block is 64 words of two BF16 values.
//
// Matmul, with floats only: as in f32.h, over the decoded weights.

#include "formats/scalars.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kBf16> {
  static constexpr const char* kName = "BF16";
  static constexpr int kCols = kBlockCols;
  static constexpr int kLines = 64;
  static constexpr int kBytes = kLines * kLineBytes;
  static constexpr int kBits = 16;
  static constexpr int kStoredCols = 1;
  static constexpr int kStoredBytes = 2;
  static constexpr bool kIntegerMatmul = false;

  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
    copy_stored_groups<WeightBlock>(source, row, first_col, words);
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    return decode_bf16(block_word(block, col / 2, row) >> col % 2 * 16);
  }

  LOCKSTEP_HOST_DEVICE static void decode_stored(const std::byte* stored, float* out) {
    *out = decode_bf16(element_at<uint16_t>(stored, 0));
  }
};

}  // namespace lockstep
