#include "server/allowance.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "base/sizes.h"

namespace lockstep {
namespace {

// Counted but never refused, so that /health and an error can always be answered.
constexpr uint64_t kAlwaysGranted = 8 * kKiB;

uint64_t largest_small_claim(uint64_t capacity) { return capacity / 64; }
uint64_t room_for_large_claims(uint64_t capacity) { return capacity - capacity / 8; }

uint64_t ceiling_for(uint64_t bytes, Claim::Work work, uint64_t capacity) {
  if (work == Claim::Work::kRunning && bytes <= capacity / 16) return capacity;
  if (bytes <= largest_small_claim(capacity)) return capacity - capacity / 16;
  return room_for_large_claims(capacity);
}

}  // namespace

void Claim::check_possible(uint64_t bytes) const {
  const uint64_t most = room_for_large_claims(account_.allowance_.capacity_);
  if (account_.bytes_ + bytes <= most) return;
  throw NoRoom(true,
               fmt::format("the request needs about {} {}, or raise --memory or "
                           "--request-memory. One request may take {}.",
                           format_size(account_.bytes_ + bytes), purpose_, format_size(most)));
}

void Claim::resize(uint64_t bytes) {
  if (bytes <= bytes_) return give_back(bytes_ - bytes);
  const uint64_t more = bytes - bytes_;
  check_possible(more);
  Allowance& allowance = account_.allowance_;
  const uint64_t ceiling = ceiling_for(bytes, work_, allowance.capacity_);
  uint64_t used = allowance.used_;
  do {
    if (used + more > ceiling && account_.bytes_ + more > kAlwaysGranted) {
      throw NoRoom(false,
                   "other requests hold the memory that this one needs; try again soon, or raise "
                   "--request-memory");
    }
  } while (!allowance.used_.compare_exchange_weak(used, used + more));
  account_.bytes_ += more;
  bytes_ = bytes;
}

void Claim::give_back(uint64_t bytes) {
  // Holes in the heap stay resident, and the next claim may be for blocks that do not fit them.
  if (bytes > std::max(kMiB, largest_small_claim(account_.allowance_.capacity_))) malloc_trim(0);
  account_.allowance_.used_ -= bytes;
  account_.bytes_ -= bytes;
  bytes_ -= bytes;
}

void keep_heap_small() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 256 * kKiB);
}

}  // namespace lockstep
