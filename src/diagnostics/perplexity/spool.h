#pragma once

#include "base/file.h"
#include "base/temporary_folder.h"

namespace lockstep {

// An array in a temporary file, for what may be too large for memory. The file has no name, so
// nothing is left however the process ends.
template <typename T>
class Spool {
 public:
  Spool() : Spool(TemporaryFolder()) {}

  int64_t size() const { return size_; }

  void append(std::span<const T> values) {
    writer_.write(size_ * sizeof(T), std::as_bytes(values));
    size_ += std::ssize(values);
  }

  void read(int64_t first, std::span<T> values) const {
    reader_.read(first * sizeof(T), std::as_writable_bytes(values));
  }

 private:
  explicit Spool(const TemporaryFolder& folder)
      : writer_(File::create(folder.path() / "spool")), reader_(File::open(writer_.path())) {}

  File writer_;
  File reader_;
  int64_t size_ = 0;
};

}  // namespace lockstep
