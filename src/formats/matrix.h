#pragma once

#include <algorithm>

#include "base/integers.h"
#include "formats/formats.h"

namespace lockstep {

// A packed matrix [rows, cols], stored as [K slice, panel, block]. Split-K cuts the columns into
// slices; a product is summed within each, and the sums are joined in a pairwise tree. Work may
// be shared out by panels or by K slices, and nowhere else.
struct Matrix {
  WeightFormat format = WeightFormat::kF32;
  int rows = 0;
  int cols = 0;
  int k_slice_cols = 0;  // the last K slice may be shorter
  std::byte* data = nullptr;
  int first_row = 0;  // of a shard: where it starts in the whole matrix, at a panel

  int panels() const { return ceil_div(rows, kLanes); }
  int k_slices() const { return ceil_div(cols, k_slice_cols); }
  int k_slice_blocks() const { return ceil_div(k_slice_cols, block_cols(format)); }
  int cols_of(int k_slice) const { return std::min(k_slice_cols, cols - k_slice * k_slice_cols); }
  size_t panel_bytes() const { return k_slice_blocks() * block_bytes(format); }
  size_t bytes() const { return panel_bytes() * panels() * k_slices(); }

  std::byte* panel_data(int k_slice, int panel) const {
    return data + panel_bytes() * (size_t{1} * k_slice * panels() + panel);
  }
  PanelRange range(int k_slice, int first_panel, int count) const {
    return {format, panel_data(k_slice, first_panel), panel_bytes(), count, cols_of(k_slice)};
  }
};

}  // namespace lockstep
