#include "engram/rows.h"

#include <fcntl.h>

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/sizes.h"
#include "base/stopwatch.h"
#include "engram/row_format.h"
#include "engram/row_reader.h"

namespace lockstep {
namespace {

constexpr uint64_t kLoadBytes = 64 * kMiB;

size_t longest_row(std::span<const StoredMatrix> tables) {
  size_t bytes = 0;
  for (const StoredMatrix& table : tables) bytes = std::max(bytes, stored_row_bytes(table));
  return bytes;
}

void check_length(const StoredMatrix& table) {
  for (int part = 0; part < part_count(table); ++part) {
    const auto [file, offset, bytes] = part_of(table, part).range(0, table.rows);
    if (file->size() >= offset + bytes) continue;
    fail("{} is truncated: it has {} bytes, but {} ends at byte {}. Download the file again.",
         file->path().string(), file->size(), part_of(table, part).name, offset + bytes);
  }
}

// The kernel spares a folio that reaches beyond the range, and folios go up to a huge page.
void drop_from_page_cache(const FileRange& range) {
  constexpr uint64_t kFolioBytes = 2 * kMiB;
  const uint64_t first = range.offset / kFolioBytes * kFolioBytes;
  const uint64_t end = round_up(range.offset + range.bytes, kFolioBytes);
  ::posix_fadvise(range.file->descriptor(), first, end - first, POSIX_FADV_DONTNEED);
}

// Null on a counting arena.
const std::byte* load(const FileRange& range, Arena& arena) {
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

uint64_t EngramRows::whole_bytes(std::span<const StoredMatrix> tables) {
  Arena arena(Arena::Mode::kCount);
  for (const StoredMatrix& table : tables) {
    for (int part = 0; part < part_count(table); ++part) {
      load(part_of(table, part).range(0, table.rows), arena);
    }
  }
  return arena.bytes();
}

EngramRows::EngramRows(std::span<const StoredMatrix> tables, uint64_t budget, int max_step_rows,
                       Arena& arena)
    : tables_(tables.begin(), tables.end()),
      in_memory_(budget >= whole_bytes(tables)),
      row_bytes_(longest_row(tables)),
      max_step_rows_(max_step_rows),
      step_(arena.take<StepRow>(max_step_rows)),
      cache_(row_bytes_, in_memory_ ? 0 : budget, arena),
      staged_(in_memory_ ? 0 : max_step_rows, arena),
      staging_(arena.take<std::byte>(in_memory_ ? 0 : max_step_rows * row_bytes_)) {
  const bool counting = step_ == nullptr;
  for (const StoredMatrix& table : tables_) {
    check_row_format(table);
    if (!counting) check_length(table);
  }
  if (in_memory_) {
    for (const StoredMatrix& table : tables_) {
      Parts& parts = loaded_.emplace_back();
      for (int part = 0; part < part_count(table); ++part) {
        parts[part] = load(part_of(table, part).range(0, table.rows), arena);
      }
    }
  } else {
    auto* const buffer = arena.take<std::byte>(ReadQueue::buffer_bytes(row_bytes_));
    if (!counting) reader_ = std::make_unique<RowReader>(tables_, row_bytes_, buffer);
  }
}

EngramRows::~EngramRows() = default;

void EngramRows::check_step(std::span<const EngramRowId> rows) const {
  if (std::ssize(rows) > max_step_rows_) {
    fail("a step asks for {} Engram rows, but has room for {}. Take fewer tokens at once.",
         rows.size(), max_step_rows_);
  }
  for (const auto [table, row] : rows) {
    if (table < 0 || table >= std::ssize(tables_) || int64_t{row} >= tables_[table].rows) {
      fail("Engram table {} has no row {}. Use the config that was released with these weights.",
           table, row);
    }
  }
}

void EngramRows::start(std::span<const EngramRowId> rows) {
  check_step(rows);
  cache_staged_rows();
  // Table by table, so that the reads come in the order in which the layers need them.
  for (int table = 0; table < std::ssize(tables_); ++table) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].table != table) continue;
      step_[i] = {table, in_memory_ ? loaded_row(rows[i]) : cached_or_staged_row(rows[i])};
    }
  }
  counters_.rows += rows.size();
  if (reader_) reader_->start({staged_.ids(), static_cast<size_t>(staged_count_)}, staging_);
}

EngramRows::Parts EngramRows::loaded_row(EngramRowId id) {
  ++counters_.hits;
  const StoredMatrix& table = tables_[id.table];
  Parts parts = loaded_[id.table];
  for (int part = 0; part < part_count(table); ++part) {
    parts[part] += id.row * part_of(table, part).row_stride;
  }
  return parts;
}

EngramRows::Parts EngramRows::cached_or_staged_row(EngramRowId id) {
  const std::byte* row = cache_.find(id);
  if (row != nullptr) {
    ++counters_.hits;
  } else if (const std::optional<int> slot = staged_.find(id)) {
    ++counters_.merged;
    row = staging_ + *slot * row_bytes_;
  } else {
    staged_.insert(id, staged_count_);
    row = staging_ + staged_count_++ * row_bytes_;
  }
  return {row, row + tables_[id.table].values.row_bytes};
}

void EngramRows::cache_staged_rows() {
  if (staged_count_ == 0) return;
  const Stopwatch stopwatch;
  for (int table = 0; table < std::ssize(tables_); ++table) reader_->finish(table);
  counters_.wait_seconds += stopwatch.seconds();

  for (int slot = 0; slot < staged_count_; ++slot) {
    const EngramRowId id = staged_.ids()[slot];
    if (!reader_->finish(id.table)) cache_.insert(id, staging_ + slot * row_bytes_);
    staged_.erase(slot);
  }
  staged_count_ = 0;
}

void EngramRows::wait(int table) {
  if (!reader_) return;
  const Stopwatch stopwatch;
  const std::exception_ptr failure = reader_->finish(table);
  counters_.wait_seconds += stopwatch.seconds();
  if (failure) std::rethrow_exception(failure);
}

void EngramRows::decode(int index, float* out) const {
  const auto& [table, parts] = step_[index];
  decode_row(tables_[table], parts[0], parts[1], out);
}

EngramCounters EngramRows::counters() const {
  EngramCounters counters = counters_;
  if (reader_) {
    counters.disk_reads = reader_->reads();
    counters.disk_bytes = reader_->bytes_read();
  }
  return counters;
}

}  // namespace lockstep
