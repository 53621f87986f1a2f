#pragma once

// A cached row that is not rounded: its floats, in order.

#include "formats/layout.h"

namespace lockstep {

template <>
struct CacheRow<RowFormat::kF32> {
  LOCKSTEP_HOST_DEVICE static constexpr size_t bytes(int dims) { return dims * sizeof(float); }

  LOCKSTEP_HOST_DEVICE static void encode(const float* x, int dims, std::byte* out) {
    memcpy(out, x, bytes(dims));
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* row, int /*dims*/, int dim) {
    return element_at<float>(row, dim);
  }
};

}  // namespace lockstep
