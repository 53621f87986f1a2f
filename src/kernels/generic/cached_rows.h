#pragma once

// Window rows and compressed entries, to and from their cache formats.

#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

LOCKSTEP_INLINE Words round_to_bf16(Floats value) {
  const Words bits = as_words(value);
  return (bits + splat_word(0x7FFF) + ((bits >> 16) & splat_word(1))) >> 16;
}

template <typename Row>
void encode_fp8_row(const float* x, int dims, std::byte* out) {
  const int fp8_dims = dims - kRotaryCols;
  for (int i = 0; i < kRotaryCols; i += kLanes) {
    const Floats rotary = load(x + fp8_dims + i);
    if constexpr (Row::kRotaryInBf16) {
      store_halves(out + 2 * i, round_to_bf16(rotary));
    } else {
      store(out + 4 * i, rotary);
    }
  }
  std::byte* codes = out + Row::kRotaryBytes;
  for (int first = 0; first < fp8_dims; first += kFp8GroupCols) {
    const uint32_t exponent = Row::scale_for(max_magnitude(x + first, kFp8GroupCols));
    codes[fp8_dims + first / kFp8GroupCols] = static_cast<std::byte>(exponent);
    for (int i = first; i < first + kFp8GroupCols; i += kLanes) {
      store_bytes(codes + i, E4m3::encode(load(x + i) * splat(decode_e8m0(254 - exponent))));
    }
  }
}

template <typename Row>
LOCKSTEP_INLINE void decode_fp8_row(const std::byte* row, int dims, float* out) {
  const int fp8_dims = dims - kRotaryCols;
  const std::byte* codes = row + Row::kRotaryBytes;
  for (int first = 0; first < fp8_dims; first += kFp8GroupCols) {
    const Floats factor =
        splat(decode_e8m0(static_cast<uint32_t>(codes[fp8_dims + first / kFp8GroupCols])));
    for (int i = first; i < first + kFp8GroupCols; i += kLanes) {
      store(out + i, E4m3::decode(load_bytes(codes + i)) * factor);
    }
  }
  for (int i = 0; i < kRotaryCols; i += kLanes) {
    store(out + fp8_dims + i,
          Row::kRotaryInBf16 ? load_halves(row + 2 * i) << 16 : load_words(row + 4 * i));
  }
}

inline void encode_row(const float* x, int dims, RowFormat format, std::byte* out) {
  using enum RowFormat;
  switch (format) {
    case kFp8Bf16:
      return encode_fp8_row<CacheRow<kFp8Bf16>>(x, dims, out);
    case kFp8F32:
      return encode_fp8_row<CacheRow<kFp8F32>>(x, dims, out);
    case kF32:
      return CacheRow<kF32>::encode(x, dims, out);
  }
}

inline void decode_row(const std::byte* row, int dims, RowFormat format, float* out) {
  using enum RowFormat;
  switch (format) {
    case kFp8Bf16:
      return decode_fp8_row<CacheRow<kFp8Bf16>>(row, dims, out);
    case kFp8F32:
      return decode_fp8_row<CacheRow<kFp8F32>>(row, dims, out);
    case kF32:
      std::memcpy(out, row, dims * sizeof(float));
      return;
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
