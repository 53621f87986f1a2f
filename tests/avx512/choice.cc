// The library's choice of tables, on a CPU that claims all of AVX-512.

#include <gtest/gtest.h>

#include <string_view>

#define __builtin_cpu_supports(feature) \
  (std::string_view(feature).starts_with("avx512") || __builtin_cpu_supports(feature))
#include "kernels/kernels.cc"

namespace lockstep {
namespace {

TEST(Emulation, OffersTheTableToTheOtherTests) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "skipped: needs a CPU with AVX2";
  EXPECT_EQ(kernels_for(Isa::kAuto).isa, Isa::kAvx512);
}

}  // namespace
}  // namespace lockstep
