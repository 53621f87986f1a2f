#include "base/arena.h"

#include <algorithm>

#include "base/sizes.h"
#include "base/system_limits.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

constexpr size_t kBufferSizes[] = {1, 64, 65, 2 * kMiB - 64, 2 * kMiB, 3 * kMiB + 1};

TEST(Arena, BuffersAreAlignedZeroedAndApart) {
  // The second round may be given the memory that the first one filled.
  for (int round = 0; round < 2; ++round) {
    Arena arena;
    for (const size_t size : kBufferSizes) {
      char* buffer = arena.take<char>(size);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer) % (size >= 2 * kMiB ? 2 * kMiB : 64), 0);
      EXPECT_EQ(std::count(buffer, buffer + size, 0), size);
      std::fill_n(buffer, size, 1);
    }
  }
}

TEST(Arena, CountingGivesTheSameSizeAndNoMemory) {
  Arena real;
  Arena counting(Arena::Mode::kCount);
  for (const size_t size : kBufferSizes) {
    const uint64_t before = real.bytes();
    real.take<float>(size);
    EXPECT_EQ(real.bytes() - before, (size * 4 + 63) / 64 * 64);
    EXPECT_EQ(counting.take<float>(size), nullptr);
    EXPECT_EQ(counting.bytes(), real.bytes());
  }
}

TEST(Arena, LargeBuffersAreNotResidentUntilTouched) {
  const uint64_t before = peak_resident_memory();
  Arena arena;
  arena.take<char>(kGiB)[kGiB - 1] = 1;
  EXPECT_LT(peak_resident_memory() - before, 64 * kMiB);
}

TEST(Arena, ARefusalNamesTheFlag) {
  EXPECT_CONTAINS(error_of([] { Arena().take<char>(size_t{1} << 60); }), "Lower --memory");
}

}  // namespace
}  // namespace lockstep::testing
