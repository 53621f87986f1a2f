#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "checkpoint/safetensors.h"

namespace lockstep {

// Brings tensors into the system's page cache on a thread of its own, because even asking for that
// blocks while the disk's queue is full.
class ReadAhead {
 public:
  ReadAhead() = default;
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  // The tensor must outlive this object.
  void request(const Tensor& tensor, uint64_t from, uint64_t bytes);

 private:
  struct Request {
    const File* file;
    uint64_t offset;
    uint64_t bytes;
  };

  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> queue_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace lockstep
