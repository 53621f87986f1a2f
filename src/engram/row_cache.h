#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "engram/row_index.h"

namespace lockstep {

// Keeps rows as they are stored, and evicts by the clock algorithm. Most n-grams never come again,
// so a row earns its second chance only by a hit.
class RowCache {
 public:
  // Takes at most `budget` bytes, which may be too few for any row.
  RowCache(size_t row_bytes, uint64_t budget, Arena& arena);

  int capacity() const { return capacity_; }

  // Null if the row is absent. Valid until the next insert().
  const std::byte* find(EngramRowId id);
  // The row is absent.
  void insert(EngramRowId id, const std::byte* row);

 private:
  int free_slot();

  size_t row_bytes_;
  int capacity_;
  RowIndex index_;
  std::byte* rows_;
  bool* was_hit_;  // since the hand last passed
  int size_ = 0;
  int hand_ = 0;
};

}  // namespace lockstep
