#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "backend/experts/direct_file.h"
#include "base/arena.h"
#include "checkpoint/packing.h"

namespace lockstep {

// Fills the experts' slots from the shards in the background, in the order asked. Each of its
// threads reads one run of rows into a buffer of its own and packs it, so that reading, packing and
// the caller's arithmetic all overlap. Call it from one thread at a time.
class ExpertReader {
 public:
  // The size of the buffers, for matrices of which this is the largest.
  static uint64_t staging_bytes(const StoredMatrix& stored, const Matrix& target);

  // The files must outlive this object, and so must the targets of what is read.
  ExpertReader(std::span<const File* const> files, int slots, uint64_t staging_bytes);
  ExpertReader(const ExpertReader&) = delete;
  ExpertReader& operator=(const ExpertReader&) = delete;
  ~ExpertReader();

  // Adds a matrix to what `slot` waits for, and returns the bytes that it will read.
  uint64_t start(int slot, const StoredMatrix& stored, const Matrix& target,
                 const Kernels& kernels);
  bool busy(int slot) const;
  // Returns once nothing more will be written to the slot, with its failure if it had one.
  std::exception_ptr finish(int slot);
  // Gives up what the slot waits for, and returns once nothing more will be written to it. That
  // does not wait for the disk.
  void cancel(int slot);

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  struct Job {
    int slot;
    uint64_t round;
    RowRun rows;
    const Kernels* kernels;
  };
  struct Slot {
    uint64_t round = 0;  // jobs of an earlier one have been cancelled
    int jobs = 0;        // queued or running
    int packing = 0;
    std::exception_ptr failure;
  };

  void stop();
  void serve(std::byte* buffer);
  // Holds the lock at its start and its end.
  void run(const Job& job, std::byte* buffer, std::unique_lock<std::mutex>& lock);

  std::map<const File*, DirectFile> files_;
  Arena arena_;
  uint64_t buffer_bytes_;
  std::byte* staging_;
  std::atomic<uint64_t> bytes_read_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable finished_;
  std::deque<Job> queue_;
  std::vector<Slot> slots_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace lockstep
