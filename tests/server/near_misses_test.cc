#include "server/near_misses.h"

#include <gtest/gtest.h>

#include <numeric>

namespace lockstep {
namespace {

std::vector<int32_t> counting(int from, int count) {
  std::vector<int32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), from);
  return tokens;
}

TEST(NearMisses, AnInsertionIsFoundButNeitherAContinuationNorAnotherText) {
  RecentPrompts recent;
  EXPECT_FALSE(recent.add(counting(0, 1000), ""));
  EXPECT_FALSE(recent.add(counting(0, 1200), ""));
  EXPECT_FALSE(recent.add(counting(5000, 1000), ""));

  std::vector<int32_t> edited = counting(0, 1200);
  edited.insert(edited.begin() + 37, {9000, 9001, 9002});
  EXPECT_FALSE(recent.add(edited, "another salt"));
  const NearMiss miss = recent.add(edited, "").value_or(NearMiss{});
  EXPECT_EQ(miss.position, 37U);
  EXPECT_EQ(miss.repeated, 1200U - 37);
  EXPECT_FALSE(recent.add(edited, ""));

  const std::vector<int32_t> marks = {10, 20, 500};
  EXPECT_NE(describe_near_miss(miss, edited, marks).find("at token 37, in turn 2 of 3"),
            std::string::npos);
}

}  // namespace
}  // namespace lockstep
