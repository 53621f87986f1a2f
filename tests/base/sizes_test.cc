#include "base/sizes.h"

#include "support/files.h"

namespace lockstep::testing {
namespace {

TEST(Sizes, ReadsBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_size("96GiB"), 96 * kGiB);
  EXPECT_EQ(parse_size("512M"), 512 * kMiB);
  EXPECT_EQ(parse_size("3ki"), 3072);
  EXPECT_EQ(parse_size("2TiB"), 2048 * kGiB);
  EXPECT_EQ(parse_size(" 1.5 gb "), 1'500'000'000);
  EXPECT_EQ(parse_size("2KB"), 2000);
  EXPECT_EQ(parse_size("1TB"), 1'000'000'000'000);
  EXPECT_EQ(parse_size("4096"), 4096);
  EXPECT_EQ(parse_size("7B"), 7);
}

TEST(Sizes, RefusesWhatIsNotASize) {
  for (const std::string text : {"", " ", "GiB", "0", "0.5", "-1GiB", "1e3", "nan", "inf",
                                 "12 apples", "1GiBB", "1iB", "1,5GiB", "0x10", "9999999TiB"}) {
    EXPECT_CONTAINS(error_of([&] { parse_size(text); }), "\"" + text + "\" is not a size");
  }
}

TEST(Sizes, PrintsTheLargestUnitThatFits) {
  EXPECT_EQ(format_least_size(32 * kMiB + 1), "32.1 MiB");
  EXPECT_EQ(format_least_size(3 * kGiB), "3.00 GiB");
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(kMiB), "1.0 MiB");
  EXPECT_EQ(format_size(13 * kGiB / 4), "3.25 GiB");
}

}  // namespace
}  // namespace lockstep::testing
