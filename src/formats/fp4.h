#pragma once

// E2M1 values with an E8M0 scale for each 32: the official experts, and the indexer's keys. A row
// of a block is 16 words whose byte j holds columns j (low) and j + 4, then a word of four scales.
//
// Matmul with int8 activations, where dot is the exact sum of a group over twice the weights:
//   total = fma(s, token scale / 2, total), where s = fma(dot, group scale, s) by group
// Matmul with floats: as in f32.h, over the decoded weights.

#include "formats/scalars.h"

namespace lockstep {

// Twice an FP4 value is a whole number from -12 to 12; integer products add this to make it
// unsigned.
inline constexpr int kFp4Bias = 12;

template <>
struct WeightBlock<WeightFormat::kFp4> {
  static constexpr const char* kName = "FP4";
  static constexpr int kCols = kBlockCols;
  static constexpr int kLines = 17;
  static constexpr int kBytes = kLines * kLineBytes;
  static constexpr int kBits = 4;
  static constexpr bool kIntegerMatmul = true;

  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
    const int groups = copy_stored_groups<WeightBlock>(source, row, first_col, words);
    for (int line = 0; line < 16; ++line) {
      // A checkpoint has the columns in their order.
      const uint32_t stored = words[line];
      words[line] = 0;
      for (int col = 0; col < 8; ++col) words[line] |= (stored >> 4 * col & 15) << shift_of(col);
    }
    memcpy(words + 16, source.fp4_scales + row * source.fp4_scale_stride + first_col / kGroupCols,
           groups);
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    return decode_e2m1(block_word(block, col / 8, row) >> shift_of(col % 8)) *
           decode_e8m0(block_word(block, 16, row) >> col / kGroupCols * 8);
  }

 private:
  LOCKSTEP_HOST_DEVICE static int shift_of(int col) { return col % 4 * 8 + col / 4 * 4; }
};

}  // namespace lockstep
