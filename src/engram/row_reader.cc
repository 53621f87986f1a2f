#include "engram/row_reader.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/topology.h"
#include "engram/row_format.h"

namespace lockstep {
namespace {

std::vector<const File*> files_of(std::span<const StoredMatrix> tables) {
  std::vector<const File*> files;
  for (const StoredMatrix& table : tables) {
    for (int part = 0; part < part_count(table); ++part) {
      const File* file = part_of(table, part).file;
      if (std::ranges::count(files, file) == 0) files.push_back(file);
    }
  }
  return files;
}

std::exception_ptr find_change(const StoredMatrix& table) {
  try {
    for (int part = 0; part < part_count(table); ++part)
      part_of(table, part).file->check_unchanged();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace

RowReader::RowReader(std::span<const StoredMatrix> tables, size_t row_bytes, std::byte* buffer)
    : tables_(tables),
      row_bytes_(row_bytes),
      queue_(files_of(tables), row_bytes, buffer),
      progress_(tables.size()) {
  try {
    thread_ = std::thread([this, cpus = cpus_of_thread(topology(), 0, 1)] {
      // It would inherit the single core of the thread that started it.
      pin_this_thread(cpus);
      serve();
    });
  } catch (const std::system_error& error) {
    fail(
        "cannot start the thread that reads Engram rows: {}. Raise the process's limits (ulimit "
        "-v, -u).",
        error.what());
  }
}

RowReader::~RowReader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_one();
  thread_.join();
}

void RowReader::start(std::span<const EngramRowId> rows, std::byte* out) {
  {
    const std::lock_guard lock(mutex_);
    std::ranges::fill(progress_, Progress{});
    for (const EngramRowId& id : rows)
      progress_[id.table].reads_left += part_count(tables_[id.table]);
    rows_ = rows;
    out_ = out;
  }
  if (!rows.empty()) started_.notify_one();
}

std::exception_ptr RowReader::finish(int table) {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return progress_[table].reads_left == 0; });
  return progress_[table].failure;
}

void RowReader::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    started_.wait(lock, [this] { return stopping_ || !rows_.empty(); });
    if (stopping_) return;
    const std::span<const EngramRowId> rows = std::exchange(rows_, {});
    std::byte* const out = out_;
    lock.unlock();
    read_rows(rows, out);
  }
}

void RowReader::read_rows(std::span<const EngramRowId> rows, std::byte* out) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto [table, row] = rows[i];
    std::byte* to = out + i * row_bytes_;
    for (int part = 0; part < part_count(tables_[table]); ++part) {
      const FileRange range = part_of(tables_[table], part).range(row, 1);
      while (queue_.full()) collect();
      queue_.add({range.file, range.offset, {to, range.bytes}, table});
      to += range.bytes;
    }
  }
  while (!queue_.empty()) collect();
}

void RowReader::collect() {
  const std::span<const ReadQueue::Result> results = queue_.collect();
  const std::lock_guard lock(mutex_);
  for (const ReadQueue::Result& result : results) {
    ++reads_;
    bytes_read_ += result.disk_bytes;
    Progress& progress = progress_[result.tag];
    if (!progress.failure) progress.failure = result.failure;
    if (--progress.reads_left > 0) continue;
    // A write dates the file first, so one look after the last read covers them all.
    if (!progress.failure) progress.failure = find_change(tables_[result.tag]);
    finished_.notify_one();
  }
}

}  // namespace lockstep
