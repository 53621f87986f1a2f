#pragma once

// Weights that were recoded when they were loaded. A row of a block is 32 words of four values +
// 128, then a float scale.
//
// Matmul, with int8 activations only:
//   total = fma(dot * weight scale, token scale, total), where dot is exact

#include "formats/scalars.h"

namespace lockstep {

struct Int8Scale {
  float step;
  float inverse;
};

// For weights and for activations.
LOCKSTEP_HOST_DEVICE inline Int8Scale int8_scale(float largest) {
  // The floor keeps the inverse finite.
  if (largest < 0x1p-100F) largest = 0x1p-100F;
  return {largest / 127, 127 / largest};
}

template <>
struct WeightBlock<WeightFormat::kInt8> {
  static constexpr const char* kName = "int8";
  static constexpr int kCols = kBlockCols;
  static constexpr int kLines = 33;
  static constexpr int kBytes = kLines * kLineBytes;
  static constexpr int kBits = 8;
  static constexpr bool kIntegerMatmul = true;

  // No checkpoint stores this format, so it is made from kCols floats.
  LOCKSTEP_HOST_DEVICE static void pack_row(const float* values, uint32_t* words) {
    const Int8Scale scale = int8_scale(largest_magnitude(values, kCols));
    auto* codes = reinterpret_cast<uint8_t*>(words);
    for (int col = 0; col < kCols; ++col)
      codes[col] = static_cast<uint8_t>(rintf(values[col] * scale.inverse) + 128);
    words[32] = bits_of_float(scale.step);
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    const int code = static_cast<uint8_t>(block_word(block, col / 4, row) >> col % 4 * 8);
    return static_cast<float>(code - 128) * float_of_bits(block_word(block, 32, row));
  }
};

}  // namespace lockstep
