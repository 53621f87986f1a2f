#pragma once

// A model's pools, and where each layer's rows lie within their pages.

#include <variant>
#include <vector>

#include "cache/cone.h"
#include "cache/pools.h"
#include "formats/formats.h"

namespace lockstep {

// One layer's rows in one pool. Row i belongs to the tokens from i * ratio on.
struct Field {
  // An indexer's keys are packed as a matrix is, in blocks of 16 rows.
  using Format = std::variant<RowFormat, WeightFormat>;

  PoolId pool = kWindowPool;
  Format format = RowFormat::kF32;
  int width = 0;
  int ratio = 1;
  int page_rows = 0;
  size_t offset = 0;
  size_t stride = 0;  // between rows, or between blocks of keys

  explicit operator bool() const { return width > 0; }
  bool holds_keys() const { return std::holds_alternative<WeightFormat>(format); }
  // Of a row of the page, or of its block.
  size_t offset_of(int row) const { return offset + (holds_keys() ? row / kLanes : row) * stride; }
  // How many rows exist once the token at `position` has been taken in.
  int rows_at(int position) const { return (position + 1) / ratio; }
  bool is_completed_by(int position) const { return (position + 1) % ratio == 0; }

  // Some columns of a field in RowFormat::kF32.
  Field cols(int first, int count) const {
    Field part = *this;
    part.width = count;
    part.offset += first * sizeof(float);
    return part;
  }
};

struct CacheSpec {
  // Appends a field to the pages of a pool.
  Field add(PoolId pool, Field::Format format, int width, int ratio = 1);
  // What is added from here on is the drafter's. It comes last, so that a page without it is a
  // prefix of a page with it.
  void end_trunk() { trunk_page_bytes = page_bytes; }

  PoolSpecs pools{};
  Cone cone{};
  std::vector<Field> fields{};
  PerPool<size_t> page_bytes{};
  PerPool<size_t> trunk_page_bytes{};
};

}  // namespace lockstep
