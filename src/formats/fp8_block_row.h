#pragma once

// V4.1's window row: every dim as E4M3, the rotary ones too, then an E8M0 scale for each 32. Scales
// and codes are found as in fp8_row.h.

#include "formats/fp8_row.h"

namespace lockstep {

template <>
struct CacheRow<RowFormat::kFp8Blocks> {
  LOCKSTEP_HOST_DEVICE static constexpr size_t bytes(int dims) { return dims + dims / kGroupCols; }

  LOCKSTEP_HOST_DEVICE static uint32_t scale_for(float largest) {
    return Fp8Row<false>::scale_for(largest);
  }

  LOCKSTEP_HOST_DEVICE static void encode(const float* x, int dims, std::byte* out) {
    auto* codes = reinterpret_cast<uint8_t*>(out);
    for (int first = 0; first < dims; first += kGroupCols) {
      const uint32_t scale = scale_for(largest_magnitude(x + first, kGroupCols));
      codes[dims + first / kGroupCols] = static_cast<uint8_t>(scale);
      for (int i = first; i < first + kGroupCols; ++i)
        codes[i] = encode_e4m3(x[i] * decode_e8m0(254 - scale));
    }
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* row, int dims, int dim) {
    const auto* codes = reinterpret_cast<const uint8_t*>(row);
    return decode_e4m3(codes[dim]) * decode_e8m0(codes[dims + dim / kGroupCols]);
  }
};

}  // namespace lockstep
