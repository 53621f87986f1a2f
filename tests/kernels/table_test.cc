#include "kernels/harness.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

TEST(Table, StartsWithPortableAndChoosesTheLast) {
  const std::vector<Isa> isas = supported_isas();
  EXPECT_EQ(isas.front(), Isa::kPortable);
  EXPECT_EQ(kernels_for(Isa::kAuto).isa, isas.back());
  for (const Isa isa : isas) EXPECT_EQ(kernels_for(isa).isa, isa);
}

TEST(Table, RefusesAnIsaThatTheCpuLacks) {
  const std::vector<Isa> isas = supported_isas();
  const Isa foreign = isas.back() == Isa::kNeon ? Isa::kAvx2 : Isa::kNeon;
  const std::string message = error_of([&] { kernels_for(foreign); });
  EXPECT_CONTAINS(message, "--isa " + std::string(name_of(foreign)));
  EXPECT_CONTAINS(message, "auto, portable");
}

TEST(Probes, ReadEveryLineOnce) {
  Draws draws(1);
  std::vector<int32_t> words(3 * 1024 / sizeof(int32_t));
  int32_t expected = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = draws.between(0, 1 << 29);
    if (i % kLanes == 0) expected ^= words[i];
  }
  for (const int streams : {1, 2, 4, 8, 16}) {
    const auto sink = on_every_isa<int32_t>(1, [&](const Kernels& kernels, int32_t* out) {
      kernels.probe_read(reinterpret_cast<const std::byte*>(words.data()), 3 * 1024, streams, out);
    });
    EXPECT_EQ(sink[0], expected);
  }
}

// How many chains run depends on the instruction set, so the count is checked against the work:
// each four products of a lane add the same amount to the sink.
TEST(Probes, CountTheMultiplyAddsThatTheyDo) {
  for (const Isa isa : supported_isas()) {
    const auto probe = [&](int rounds) {
      int32_t sink = 0;
      const uint64_t products = kernels_for(isa).probe_int8(rounds, &sink);
      return std::pair{static_cast<double>(products), double{std::bit_cast<float>(sink)}};
    };
    const auto [products, sum] = probe(10);
    // The bytes are 1 to 4. An instruction set may leave the weights' bias of 128 in its sums.
    const double each_four = (sum - probe(0).second) / (products / 4);
    EXPECT_TRUE(each_four == 30 || each_four == 30 - 128 * 10) << name_of(isa) << ": " << each_four;
  }
}

}  // namespace
}  // namespace lockstep::testing
