#pragma once

#include <algorithm>

#include "base/integers.h"
#include "formats/formats.h"

namespace lockstep {

// A packed matrix [rows, cols], stored as [segment, panel, block]. Its seams cut the columns into
// segments; a product is summed within each, and the sums are joined in a pairwise tree. Work may
// be shared out by panels or at seams, and nowhere else.
struct Matrix {
  WeightFormat format = WeightFormat::kF32;
  int rows = 0;
  int cols = 0;
  int segment_cols = 0;  // the last segment may be shorter
  std::byte* data = nullptr;
  int first_row = 0;  // of a shard: where it starts in the whole matrix, at a panel

  int panels() const { return ceil_div(rows, kLanes); }
  int segments() const { return ceil_div(cols, segment_cols); }
  int segment_blocks() const { return ceil_div(segment_cols, kBlockCols); }
  int cols_of(int segment) const { return std::min(segment_cols, cols - segment * segment_cols); }
  size_t panel_bytes() const { return segment_blocks() * block_bytes(format); }
  size_t bytes() const { return panel_bytes() * panels() * segments(); }

  std::byte* panel_data(int segment, int panel) const {
    return data + panel_bytes() * (size_t{1} * segment * panels() + panel);
  }
  PanelRange range(int segment, int first_panel, int count) const {
    return {format, panel_data(segment, first_panel), panel_bytes(), count, cols_of(segment)};
  }
};

}  // namespace lockstep
