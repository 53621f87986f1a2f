#include "base/exact_math.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace lockstep::testing {
namespace {

constexpr double kFewUnits = 4 * std::numeric_limits<double>::epsilon();

TEST(ExactMath, ExpMatchesTheCLibrary) {
  for (int i = -19999; i < 20200; ++i) {
    const double x = i * 0.035;
    ASSERT_NEAR(exact_exp(x), std::exp(x), std::exp(x) * kFewUnits) << x;
  }
  EXPECT_EQ(exact_exp(0), 1);
  EXPECT_EQ(exact_exp(-701), 0);
  EXPECT_EQ(exact_exp(-std::numeric_limits<double>::infinity()), 0);
}

TEST(ExactMath, LogMatchesTheCLibrary) {
  for (int i = -20000; i < 20000; ++i) {
    for (const double x : {std::exp(i * 0.035), 1 + i * 4e-5, 1 + i * 1e-15}) {
      ASSERT_NEAR(exact_log(x), std::log(x), std::abs(std::log(x)) * kFewUnits) << x;
    }
  }
  EXPECT_DOUBLE_EQ(exact_log(0x1p-1074), std::log(0x1p-1074));
}

TEST(ExactMath, SinAndCosMatchTheCLibraryUpToTheLargestAngle) {
  for (int i = -20000; i <= 20000; ++i) {
    for (const double angle : {i * 4e-4, i * kPi / 4, i * 52.43, i * 6710.3}) {
      ASSERT_NEAR(exact_sincos(angle).sin, std::sin(angle), kFewUnits) << angle;
      ASSERT_NEAR(exact_sincos(angle).cos, std::cos(angle), kFewUnits) << angle;
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
