#pragma once

// V4.1's compressed entry: an E4M3 scale for each 16 dims, then every dim as E2M1. Each 16 bytes
// hold one block in their low halves and the next in their high ones.
//
//   scale = the E4M3 value nearest to max(largest magnitude, 6 * 2^-9) / 6, and at most 448
//   code  = the E2M1 value nearest to x / scale, within [-6, 6]
//
// Both are true divisions: a product with a reciprocal would move ties.

#include "formats/scalars.h"

namespace lockstep {

template <>
struct CacheRow<RowFormat::kFp4Blocks> {
  LOCKSTEP_HOST_DEVICE static constexpr size_t scale_bytes(int dims) { return dims / kLanes; }
  LOCKSTEP_HOST_DEVICE static constexpr size_t bytes(int dims) {
    return scale_bytes(dims) + dims / 2;
  }

  LOCKSTEP_HOST_DEVICE static uint8_t scale_for(float largest) {
    return encode_e4m3(fminf(fmaxf(largest, 6 * 0x1p-9F) / 6, 448));
  }

  LOCKSTEP_HOST_DEVICE static void encode(const float* x, int dims, std::byte* out) {
    auto* scales = reinterpret_cast<uint8_t*>(out);
    uint8_t* codes = scales + scale_bytes(dims);
    memset(codes, 0, dims / 2);
    for (int block = 0; block < dims / kLanes; ++block, x += kLanes) {
      scales[block] = scale_for(largest_magnitude(x, kLanes));
      for (int i = 0; i < kLanes; ++i) {
        const float value = fminf(fmaxf(x[i] / decode_e4m3(scales[block]), -6), 6);
        codes[block / 2 * kLanes + i] |= encode_e2m1(value) << block % 2 * 4;
      }
    }
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* row, int dims, int dim) {
    const auto* scales = reinterpret_cast<const uint8_t*>(row);
    const int block = dim / kLanes;
    const uint32_t pair = scales[scale_bytes(dims) + block / 2 * kLanes + dim % kLanes];
    return decode_e2m1(pair >> block % 2 * 4) * decode_e4m3(scales[block]);
  }
};

}  // namespace lockstep
