#include "engram/row_index.h"

namespace lockstep {

RowIndex::RowIndex(int slots, Arena& arena)
    : slots_(slots),
      ids_(arena.take<EngramRowId>(slots)),
      first_links_(arena.take<int32_t>(slots)),
      next_links_(arena.take<int32_t>(slots)) {}

// Fibonacci hashing, with as many buckets as slots.
size_t RowIndex::bucket_of(EngramRowId id) const {
  const uint64_t key = static_cast<uint64_t>(id.table) << 32 | id.row;
  return (key * 0x9E3779B97F4A7C15 >> 32) * slots_ >> 32;
}

std::optional<int> RowIndex::find(EngramRowId id) const {
  if (slots_ == 0) return std::nullopt;
  for (int32_t link = first_links_[bucket_of(id)]; link != 0; link = next_links_[link - 1]) {
    if (ids_[link - 1] == id) return link - 1;
  }
  return std::nullopt;
}

void RowIndex::insert(EngramRowId id, int slot) {
  int32_t& first = first_links_[bucket_of(id)];
  ids_[slot] = id;
  next_links_[slot] = first;
  first = slot + 1;
}

void RowIndex::erase(int slot) {
  int32_t* link = &first_links_[bucket_of(ids_[slot])];
  while (*link != slot + 1) link = &next_links_[*link - 1];
  *link = next_links_[slot];
}

}  // namespace lockstep
