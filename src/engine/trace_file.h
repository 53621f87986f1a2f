#pragma once

#include "base/file.h"
#include "base/timeline.h"

namespace lockstep {

// Steps' timelines in Chrome's JSON trace format, which Perfetto opens. The file is whole after
// every step, so a process may be killed at any time.
class TraceFile {
 public:
  static constexpr uint64_t kMostBytes = uint64_t{512} << 20;

  explicit TraceFile(const std::filesystem::path& path, uint64_t most_bytes = kMostBytes);

  // At the limit, or if the disk is full, it warns and adds no more.
  void add_step(const Timeline& timeline, int sequences, int rows);

 private:
  void append(std::string events);
  void restore_end();

  const File file_;
  const uint64_t most_bytes_;
  const Stopwatch clock_;
  uint64_t size_ = 0;  // up to the closing bracket
  bool stopped_ = false;
};

}  // namespace lockstep
