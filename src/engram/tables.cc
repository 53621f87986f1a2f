#include "engram/tables.h"

#include <fcntl.h>

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/sizes.h"
#include "engram/row_format.h"

namespace lockstep {
namespace {

constexpr uint64_t kLoadBytes = 64 * kMiB;

// The kernel spares a folio that reaches beyond the range, and folios go up to a huge page.
void drop_from_page_cache(const FileRange& range) {
  constexpr uint64_t kFolioBytes = 2 * kMiB;
  const uint64_t first = range.offset / kFolioBytes * kFolioBytes;
  const uint64_t end = round_up(range.offset + range.bytes, kFolioBytes);
  ::posix_fadvise(range.file->descriptor(), first, end - first, POSIX_FADV_DONTNEED);
}

// Null on a counting arena.
const std::byte* load_range(const FileRange& range, Arena& arena) {
  std::byte* const data = arena.take<std::byte>(range.bytes);
  if (data == nullptr) return nullptr;
  for (uint64_t done = 0; done < range.bytes; done += kLoadBytes) {
    const uint64_t bytes = std::min(kLoadBytes, range.bytes - done);
    range.file->read_unchanged(range.offset + done, {data + done, bytes});
    drop_from_page_cache({range.file, range.offset + done, bytes});
  }
  return data;
}

}  // namespace

EngramTables::EngramTables(std::span<const StoredMatrix> tables)
    : stored_(tables.begin(), tables.end()) {
  std::ranges::for_each(stored_, check_row_format);
}

uint64_t EngramTables::whole_bytes() const {
  Arena arena(Arena::Mode::kCount);
  EngramTables(stored_).load(arena);
  return arena.bytes();
}

void EngramTables::check_lengths() const {
  for (const StoredMatrix& table : stored_) {
    for (int part = 0; part < part_count(table); ++part) {
      const auto [file, offset, bytes] = part_of(table, part).range(0, table.rows);
      if (file->size() >= offset + bytes) continue;
      fail("{} is truncated: it has {} bytes, but {} ends at byte {}. Download the file again.",
           file->path().string(), file->size(), part_of(table, part).name, offset + bytes);
    }
  }
}

void EngramTables::load(Arena& arena) {
  for (const StoredMatrix& table : stored_) {
    Parts& parts = loaded_.emplace_back();
    for (int part = 0; part < part_count(table); ++part)
      parts[part] = load_range(part_of(table, part).range(0, table.rows), arena);
  }
}

EngramTables::Parts EngramTables::row(int table, uint32_t row) const {
  Parts parts = loaded_[table];
  for (int part = 0; part < part_count(stored_[table]); ++part)
    parts[part] += row * part_of(stored_[table], part).row_stride;
  return parts;
}

}  // namespace lockstep
