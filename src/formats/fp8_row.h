#pragma once

// A cached row that is rounded as the model was trained. It holds the last 64 (rotary) dims as BF16
// or F32, then the others as E4M3, then an E8M0 scale for each 64 of those, and is padded to 8
// bytes.
//
//   scale = the smallest power of two that is at least max(largest magnitude, 1e-4) * (1 / 448)
//   code  = the E4M3 value nearest to x / scale

#include "formats/scalars.h"

namespace lockstep {

inline constexpr int kFp8GroupCols = 64;

template <bool kBf16>
struct Fp8Row {
  static constexpr bool kRotaryInBf16 = kBf16;
  static constexpr size_t kRotaryBytes = kRotaryCols * (kBf16 ? 2 : 4);

  LOCKSTEP_HOST_DEVICE static constexpr size_t bytes(int dims) {
    const size_t fp8_dims = dims - kRotaryCols;
    return (kRotaryBytes + fp8_dims + fp8_dims / kFp8GroupCols + 7) / 8 * 8;
  }

  LOCKSTEP_HOST_DEVICE static uint32_t scale_for(float largest) {
    return encode_e8m0_above((largest < 1e-4F ? 1e-4F : largest) * (1.0F / 448));
  }

  // Leaves the padding alone.
  LOCKSTEP_HOST_DEVICE static void encode(const float* x, int dims, std::byte* out) {
    const int fp8_dims = dims - kRotaryCols;
    if constexpr (kBf16) {
      for (int i = 0; i < kRotaryCols; ++i) {
        const uint16_t code = encode_bf16(x[fp8_dims + i]);
        memcpy(out + i * sizeof code, &code, sizeof code);
      }
    } else {
      memcpy(out, x + fp8_dims, kRotaryBytes);
    }
    auto* codes = reinterpret_cast<uint8_t*>(out + kRotaryBytes);
    for (int first = 0; first < fp8_dims; first += kFp8GroupCols) {
      const uint32_t scale = scale_for(largest_magnitude(x + first, kFp8GroupCols));
      codes[fp8_dims + first / kFp8GroupCols] = static_cast<uint8_t>(scale);
      for (int i = first; i < first + kFp8GroupCols; ++i)
        codes[i] = encode_e4m3(x[i] * decode_e8m0(254 - scale));
    }
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* row, int dims, int dim) {
    const int fp8_dims = dims - kRotaryCols;
    if (dim >= fp8_dims) {
      return kBf16 ? decode_bf16(element_at<uint16_t>(row, dim - fp8_dims))
                   : element_at<float>(row, dim - fp8_dims);
    }
    const auto* codes = reinterpret_cast<const uint8_t*>(row + kRotaryBytes);
    return decode_e4m3(codes[dim]) * decode_e8m0(codes[fp8_dims + dim / kFp8GroupCols]);
  }
};

template <>
struct CacheRow<RowFormat::kFp8Bf16> : Fp8Row<true> {};
template <>
struct CacheRow<RowFormat::kFp8F32> : Fp8Row<false> {};

}  // namespace lockstep
