#include "engram/tables.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/integers.h"
#include "base/sizes.h"
#include "base/thread_pool.h"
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

// Whether each row's scales follow its values, so that the two are loaded as one.
bool is_interleaved(const StoredMatrix& table) {
  return table.scales && table.scales->values.file == table.values.file &&
         table.scales->values.offset == table.values.offset + table.values.row_bytes &&
         table.scales->values.row_stride == table.values.row_stride;
}

int loaded_part_count(const StoredMatrix& table) {
  return is_interleaved(table) ? 1 : part_count(table);
}

FileRange loaded_range(const StoredMatrix& table, int part) {
  FileRange range = part_of(table, part).range(0, table.rows);
  if (is_interleaved(table)) range.bytes += table.scales->values.row_bytes;
  return range;
}

}  // namespace

EngramTables::EngramTables(std::span<const StoredMatrix> tables)
    : stored_(tables.begin(), tables.end()) {
  std::ranges::for_each(stored_, check_row_format);
}

uint64_t EngramTables::whole_bytes() const {
  Arena arena(Arena::Mode::kCount);
  EngramTables(stored_).keep_in_memory(arena);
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

void EngramTables::keep_in_memory(Arena& arena) {
  for (const StoredMatrix& table : stored_) {
    auto& parts = loaded_.emplace_back();
    for (int part = 0; part < loaded_part_count(table); ++part)
      parts[part] = arena.take<std::byte>(loaded_range(table, part).bytes);
  }
}

void EngramTables::load(ThreadPool& pool,
                        const std::function<void(uint64_t done, uint64_t total)>& progress) const {
  check_lengths();
  std::vector<std::pair<FileRange, std::byte*>> pieces;
  uint64_t total = 0;
  for (size_t table = 0; table < loaded_.size(); ++table) {
    for (int part = 0; part < loaded_part_count(stored_[table]); ++part) {
      const auto [file, offset, bytes] = loaded_range(stored_[table], part);
      for (uint64_t first = 0; first < bytes; first += kLoadBytes) {
        pieces.emplace_back(FileRange{file, offset + first, std::min(kLoadBytes, bytes - first)},
                            loaded_[table][part] + first);
      }
      total += bytes;
    }
  }
  std::atomic<uint64_t> done = 0;
  pool.run(static_cast<int>(pieces.size()), [&](int index, int thread) {
    const auto& [range, target] = pieces[index];
    range.file->read_unchanged(range.offset, {target, range.bytes});
    drop_from_page_cache(range);
    const uint64_t now = done += range.bytes;
    if (progress && thread == 0 && now < total) progress(now, total);
  });
  if (progress && total > 0) progress(total, total);
}

EngramTables::Parts EngramTables::row(int table, uint32_t row) const {
  Parts parts{};
  const StoredMatrix& stored = stored_[table];
  for (int part = 0; part < loaded_part_count(stored); ++part)
    parts[part] = loaded_[table][part] + row * part_of(stored, part).row_stride;
  if (is_interleaved(stored)) parts[1] = parts[0] + stored.values.row_bytes;
  return parts;
}

}  // namespace lockstep
