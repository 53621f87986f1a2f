#include "engram/row_cache.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

namespace lockstep {
namespace {

int rows_within(uint64_t budget, size_t row_bytes) {
  constexpr uint64_t kPadding = 5 * 64;  // the arena rounds each buffer up to a cache line
  const uint64_t slot_bytes = row_bytes + sizeof(bool) + RowIndex::kSlotBytes;
  const uint64_t rows = (budget - std::min(budget, kPadding)) / slot_bytes;
  return std::min<uint64_t>(rows, std::numeric_limits<int>::max());
}

}  // namespace

RowCache::RowCache(size_t row_bytes, uint64_t budget, Arena& arena)
    : row_bytes_(row_bytes),
      capacity_(rows_within(budget, row_bytes)),
      index_(capacity_, arena),
      rows_(arena.take<std::byte>(capacity_ * row_bytes)),
      was_hit_(arena.take<bool>(capacity_)) {}

const std::byte* RowCache::find(EngramRowId id) {
  const std::optional<int> slot = index_.find(id);
  if (!slot) return nullptr;
  was_hit_[*slot] = true;
  return rows_ + *slot * row_bytes_;
}

void RowCache::insert(EngramRowId id, const std::byte* row) {
  if (capacity_ == 0) return;
  const int slot = free_slot();
  index_.insert(id, slot);
  std::memcpy(rows_ + slot * row_bytes_, row, row_bytes_);
}

int RowCache::free_slot() {
  if (size_ < capacity_) return size_++;
  while (true) {
    const int slot = std::exchange(hand_, (hand_ + 1) % capacity_);
    if (std::exchange(was_hit_[slot], false)) continue;
    index_.erase(slot);
    return slot;
  }
}

}  // namespace lockstep
