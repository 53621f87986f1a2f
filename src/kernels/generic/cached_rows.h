#pragma once

// Window rows and compressed entries, to and from their cache formats.

#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

LOCKSTEP_INLINE Words round_to_bf16(Floats value) {
  const Words bits = as_words(value);
  return (bits + splat_word(0x7FFF) + ((bits >> 16) & splat_word(1))) >> 16;
}

inline void encode_row(const float* x, int dims, RowFormat format, std::byte* out) {
  if (format == RowFormat::kF32) {
    std::memcpy(out, x, dims * sizeof(float));
    return;
  }
  const int fp8_dims = dims - kRotaryCols;
  for (int i = 0; i < kRotaryCols; i += kLanes) {
    const Floats rotary = load(x + fp8_dims + i);
    if (format == RowFormat::kFp8Bf16) {
      store_halves(out + 2 * i, round_to_bf16(rotary));
    } else {
      store(out + 4 * i, rotary);
    }
  }
  std::byte* codes = out + rotary_bytes(format);
  for (int first = 0; first < fp8_dims; first += kFp8GroupCols) {
    const float largest = std::max(max_magnitude(x + first, kFp8GroupCols), 1e-4F);
    const uint32_t exponent = exponent_above(largest * (1.0F / 448));
    codes[fp8_dims + first / kFp8GroupCols] = static_cast<std::byte>(exponent);
    for (int i = first; i < first + kFp8GroupCols; i += kLanes) {
      store_bytes(codes + i, E4m3::encode(load(x + i) * splat(power_of_two(254 - exponent))));
    }
  }
}

inline void decode_row(const std::byte* row, int dims, RowFormat format, float* out) {
  if (format == RowFormat::kF32) {
    std::memcpy(out, row, dims * sizeof(float));
    return;
  }
  const int fp8_dims = dims - kRotaryCols;
  const std::byte* codes = row + rotary_bytes(format);
  for (int first = 0; first < fp8_dims; first += kFp8GroupCols) {
    const Floats factor =
        splat(power_of_two(static_cast<uint32_t>(codes[fp8_dims + first / kFp8GroupCols])));
    for (int i = first; i < first + kFp8GroupCols; i += kLanes) {
      store(out + i, E4m3::decode(load_bytes(codes + i)) * factor);
    }
  }
  for (int i = 0; i < kRotaryCols; i += kLanes) {
    store(out + fp8_dims + i,
          format == RowFormat::kFp8Bf16 ? load_halves(row + 2 * i) << 16 : load_words(row + 4 * i));
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
