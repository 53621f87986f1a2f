#pragma once

// FP4 as a GGUF file stores it: for each 32 columns an E8M0 scale, then 16 bytes whose low nibbles
// are the first 16 columns. It is packed as kFp4, and so gives the official experts' bits.

#include "formats/fp4.h"

namespace lockstep {

template <>
struct WeightBlock<WeightFormat::kMxfp4> : WeightBlock<WeightFormat::kFp4> {
  static constexpr const char* kName = "MXFP4";
  static constexpr int kStoredCols = kGroupCols;
  static constexpr int kStoredBytes = 17;

  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
    constexpr uint64_t kLow = 0x0F0F0F0F0F0F0F0F;
    const std::byte* stored =
        source.values + row * source.row_stride + first_col / kStoredCols * kStoredBytes;
    if (first_col + kCols > source.cols) memset(words, 0, kLines * sizeof(uint32_t));
    uint32_t scales = 0;
    for (int group = 0; group < kBlockGroups && first_col + group * kGroupCols < source.cols;
         ++group, stored += kStoredBytes) {
      scales |= uint32_t{element_at<uint8_t>(stored, 0)} << 8 * group;
      for (int word = 0; word < 4; ++word) {
        const uint64_t eight = element_at<uint64_t>(stored + 1, word % 2) >> word / 2 * 4 & kLow;
        words[4 * group + word] = static_cast<uint32_t>(eight | eight >> 28);
      }
    }
    words[16] = scales;
  }

  LOCKSTEP_HOST_DEVICE static void decode_stored(const std::byte* stored, float* out) {
    const float scale = decode_e8m0(element_at<uint8_t>(stored, 0));
    for (int col = 0; col < kStoredCols; ++col)
      out[col] = decode_e2m1(element_at<uint8_t>(stored, 1 + col % 16) >> col / 16 * 4) * scale;
  }
};

}  // namespace lockstep
