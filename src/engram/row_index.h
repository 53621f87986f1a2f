#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/arena.h"

namespace lockstep {

struct EngramRowId {
  int table;  // its place among the tables, not its layer
  uint32_t row;

  bool operator==(const EngramRowId&) const = default;
};

// Finds which of a fixed number of slots holds a row. It is a chained hash table in which zeros
// mean empty, so that it is ready as an arena gives it.
class RowIndex {
 public:
  static constexpr size_t kSlotBytes = sizeof(EngramRowId) + 2 * sizeof(uint32_t);

  RowIndex(int slots, Arena& arena);

  std::optional<int> find(EngramRowId id) const;
  // `id` is absent, and `slot` is free.
  void insert(EngramRowId id, int slot);
  // `slot` is taken.
  void erase(int slot);

  // By slot.
  const EngramRowId* ids() const { return ids_; }

 private:
  size_t bucket_of(EngramRowId id) const;

  int slots_;
  EngramRowId* ids_;
  // A link is one more than its slot.
  int32_t* first_links_;  // by bucket
  int32_t* next_links_;   // by slot
};

}  // namespace lockstep
