#pragma once

#include <linux/aio_abi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <vector>

#include "base/file.h"

namespace lockstep {

// Keeps many small reads in flight from one thread, past the page cache. It uses Linux AIO, which
// costs a fraction of the CPU time of a thread for each read, and which containers allow where they
// forbid io_uring.
class ReadQueue {
 public:
  static constexpr int kDepth = 128;

  struct Read {
    const File* file;
    uint64_t offset;
    std::span<std::byte> out;
    int tag;  // the caller's own
  };
  struct Result {
    int tag;
    uint64_t disk_bytes;  // whole blocks
    std::exception_ptr failure;
  };

  // The size of the buffer for reads of up to `longest_read` bytes.
  static size_t buffer_bytes(size_t longest_read);

  // The files and the buffer must outlive this object.
  ReadQueue(std::span<const File* const> files, size_t longest_read, std::byte* buffer);
  ReadQueue(const ReadQueue&) = delete;
  ReadQueue& operator=(const ReadQueue&) = delete;
  ~ReadQueue();

  bool empty() const { return free_.size() == kDepth; }
  bool full() const { return free_.empty(); }

  // The queue is not full. The read begins with the next collect().
  void add(const Read& read);
  // Waits for some of the reads, and returns those that have ended. Valid until the next call.
  // It does not tell whether a file has changed.
  std::span<const Result> collect();

 private:
  struct Handle {
    const File* file;
    int descriptor;
    bool bypasses_cache;
  };

  const Handle& handle_of(const File* file) const;
  void submit();
  void finish(size_t slot, int64_t got);

  size_t slot_bytes_;
  std::byte* blocks_;  // [kDepth, slot_bytes_]
  aio_context_t context_ = 0;
  std::vector<Handle> handles_;

  std::array<Read, kDepth> reads_{};
  std::array<iocb, kDepth> requests_{};
  std::vector<size_t> free_;
  std::vector<iocb*> added_;
  std::vector<Result> results_;
};

}  // namespace lockstep
