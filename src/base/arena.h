#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "base/integers.h"
#include "base/rows.h"

namespace lockstep {

// Owns buffers that live as long as it does. They are zeroed and aligned to cache lines; large ones
// use huge pages and become resident only when touched.
class Arena {
 public:
  // A counting arena hands out null buffers. Building a structure on one tells its size, so that
  // the memory plan and the allocation cannot disagree.
  enum class Mode { kAllocate, kCount };

  explicit Arena(Mode mode = Mode::kAllocate) : mode_(mode) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename T>
  T* take(size_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  // No two rows share a cache line, so each may be a thread's.
  template <typename T>
  Rows<T> take_rows(int rows, size_t width) {
    const size_t stride = round_up(width, 64);
    return {take<T>(stride * rows), stride};
  }

  uint64_t bytes() const { return bytes_; }
  const std::vector<std::span<const std::byte>>& large_buffers() const { return large_; }

 private:
  void* take_bytes(size_t bytes);

  Mode mode_;
  uint64_t bytes_ = 0;
  std::vector<void*> small_;
  std::vector<std::span<const std::byte>> large_;
  std::vector<std::span<std::byte>> mappings_;
};

}  // namespace lockstep
