#pragma once

// The official dense weights. A row of a block is 32 words of four E4M3 values, then a float scale
// for each 32 columns, whatever tile the checkpoint had.
//
// Matmul, with floats only: as in f32.h, over the decoded weights.

#include "formats/scalars.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kFp8> {
  static constexpr const char* kName = "F8_E4M3";
  static constexpr int kCols = kBlockCols;
  static constexpr int kLines = 36;
  static constexpr int kBytes = kLines * kLineBytes;
  static constexpr int kBits = 8;
  static constexpr bool kIntegerMatmul = false;

  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
    const int groups = copy_stored_groups<WeightBlock>(source, row, first_col, words);
    for (int group = 0; group < groups; ++group)
      words[32 + group] = bits_of_float(source.fp8_scales[first_col / kGroupCols + group]);
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    return decode_e4m3(block_word(block, col / 4, row) >> col % 4 * 8) *
           float_of_bits(block_word(block, 32 + col / kGroupCols, row));
  }
};

}  // namespace lockstep
