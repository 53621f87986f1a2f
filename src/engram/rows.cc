#include "engram/rows.h"

#include <algorithm>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engram/row_format.h"
#include "engram/row_reader.h"

namespace lockstep {
namespace {

size_t longest_row(std::span<const StoredMatrix> tables) {
  size_t bytes = 0;
  for (const StoredMatrix& table : tables) bytes = std::max(bytes, stored_row_bytes(table));
  return bytes;
}

}  // namespace

EngramRows::EngramRows(const EngramTables& tables, uint64_t cache_bytes, int max_step_rows,
                       Arena& arena)
    : source_(tables),
      tables_(tables.stored()),
      in_memory_(tables.in_memory()),
      row_bytes_(longest_row(tables_)),
      max_step_rows_(max_step_rows),
      step_(arena.take<StepRow>(max_step_rows)),
      cache_(row_bytes_, in_memory_ ? 0 : cache_bytes, arena),
      staged_(in_memory_ ? 0 : max_step_rows, arena),
      staging_(arena.take<std::byte>(in_memory_ ? 0 : max_step_rows * row_bytes_)) {
  if (in_memory_) return;
  auto* const buffer = arena.take<std::byte>(ReadQueue::buffer_bytes(row_bytes_));
  if (buffer != nullptr) reader_ = std::make_unique<RowReader>(tables_, row_bytes_, buffer);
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
      step_[i] = {table,
                  in_memory_ ? source_.row(table, rows[i].row) : cached_or_staged_row(rows[i])};
    }
  }
  counters_.rows += rows.size();
  if (in_memory_) counters_.hits += rows.size();
  if (reader_) reader_->start({staged_.ids(), static_cast<size_t>(staged_count_)}, staging_);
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
