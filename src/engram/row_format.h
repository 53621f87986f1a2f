#pragma once

// What the bytes of a table's rows mean. The rest of this folder only moves them.

#include <cstddef>
#include <cstdint>

#include "checkpoint/stored.h"

namespace lockstep {

// A row lies in the files as its values and, in a format that keeps them apart, its scales.
inline int part_count(const StoredMatrix& table) { return table.scales ? 2 : 1; }

inline const StoredRows& part_of(const StoredMatrix& table, int part) {
  return part == 0 ? table.values : table.scales->values;
}

inline uint64_t stored_row_bytes(const StoredMatrix& table) {
  return table.values.row_bytes + (table.scales ? table.scales->values.row_bytes : 0);
}

// Refuses a table that decode_row() cannot read.
void check_row_format(const StoredMatrix& table);

// Writes `table.cols` floats.
void decode_row(const StoredMatrix& table, const std::byte* values, const std::byte* scales,
                float* out);

}  // namespace lockstep
