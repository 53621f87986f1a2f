#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "checkpoint/stored.h"
#include "engram/read_queue.h"
#include "engram/row_index.h"

namespace lockstep {

// Reads a list of rows in the background, in the order given. Call it from one thread at a time.
class RowReader {
 public:
  // The tables and `buffer`, which holds ReadQueue::buffer_bytes(row_bytes), must outlive this
  // object. No row is longer than `row_bytes`.
  RowReader(std::span<const StoredMatrix> tables, size_t row_bytes, std::byte* buffer);
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  ~RowReader();

  // Row i goes to `out + i * row_bytes`, its parts joined. Every table of the last list has been
  // finished, and both arguments stay valid until every table of this one has.
  void start(std::span<const EngramRowId> rows, std::byte* out);
  // Returns once nothing more will be written to the table's rows. After a failure, none of them
  // is to be trusted.
  std::exception_ptr finish(int table);

  uint64_t reads() const { return reads_; }
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  struct Progress {
    int reads_left = 0;
    std::exception_ptr failure;
  };

  void serve();
  void read_rows(std::span<const EngramRowId> rows, std::byte* out);
  void collect();

  std::span<const StoredMatrix> tables_;
  size_t row_bytes_;
  ReadQueue queue_;
  std::atomic<uint64_t> reads_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  std::span<const EngramRowId> rows_;  // until the thread takes them
  std::byte* out_ = nullptr;
  std::vector<Progress> progress_;  // by table
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace lockstep
