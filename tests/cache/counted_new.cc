#include "cache/counted_new.h"

#include <cstdlib>
#include <new>

namespace {
thread_local uint64_t new_calls = 0;
}

uint64_t lockstep::testing::allocations_so_far() { return new_calls; }

// Kept out of line, or g++ takes the free() for a mismatch with new.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++new_calls;
  return std::malloc(bytes + (bytes == 0 ? 1 : 0));
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
