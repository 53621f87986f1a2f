#include "base/arena.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"
#include "base/sizes.h"

namespace lockstep {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 * kMiB;

[[noreturn]] void fail_to_allocate(size_t bytes) {
  fail("the system refused {} of memory. Lower --memory, or raise the process's limit (ulimit -v).",
       format_size(bytes));
}

}  // namespace

Arena::~Arena() {
  for (void* buffer : small_) std::free(buffer);
  for (const std::span<std::byte> mapping : mappings_) ::munmap(mapping.data(), mapping.size());
}

void* Arena::take_bytes(size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  bytes_ += bytes;
  if (mode_ == Mode::kCount || bytes == 0) return nullptr;

  if (bytes < kHugePage) {
    void* buffer = small_.emplace_back(std::aligned_alloc(kCacheLine, bytes));
    if (buffer == nullptr) fail_to_allocate(bytes);
    return std::memset(buffer, 0, bytes);
  }

  const size_t length = bytes + kHugePage;
  void* mapping = ::mmap(nullptr, length, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail_to_allocate(bytes);
  mappings_.emplace_back(static_cast<std::byte*>(mapping), length);
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  std::byte* aligned = mappings_.back().data() + (round_up(address, kHugePage) - address);
  // The tail keeps small pages, so that no more becomes resident than was counted.
  ::madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  large_.emplace_back(aligned, bytes);
  return aligned;
}

}  // namespace lockstep
