#include "checkpoint/read_ahead.h"

#include <algorithm>

#include "base/topology.h"

namespace lockstep {
namespace {

// Linux cuts each request down to the device's read-ahead size, which is 128 KiB by default.
constexpr uint64_t kRequestBytes = 128 << 10;
// When the disk falls this far behind, the oldest requests have been overtaken by real reads.
constexpr size_t kMaxQueued = 1024;

}  // namespace

ReadAhead::~ReadAhead() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ReadAhead::request(const Tensor& tensor, uint64_t from, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  if (queue_.size() == kMaxQueued) queue_.pop_front();
  queue_.push_back({tensor.file.get(), tensor.offset + from, bytes});
  changed_.notify_one();
}

void ReadAhead::serve() {
  // It would inherit the single core of the thread that started it.
  pin_this_thread(cpus_of_thread(topology(), 0, 1));
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Request next = queue_.front();
    queue_.pop_front();
    lock.unlock();
    for (uint64_t from = 0; from < next.bytes; from += kRequestBytes) {
      next.file->read_ahead(next.offset + from, std::min(kRequestBytes, next.bytes - from));
    }
  }
}

}  // namespace lockstep
