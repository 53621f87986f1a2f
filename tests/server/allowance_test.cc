#include "server/allowance.h"

#include <gtest/gtest.h>

#include <deque>

#include "base/sizes.h"

namespace lockstep {
namespace {

TEST(Allowance, AFullQueueLeavesRoomForARunningReply) {
  Allowance allowance(16 * kMiB);
  Account running(allowance);
  Claim reply(running, "for its reply", Claim::Work::kRunning);
  std::deque<Account> accounts;
  std::deque<Claim> waiting;
  const auto queue_one = [&] {
    waiting.emplace_back(accounts.emplace_back(allowance), "for its prompt").resize(16 * kKiB);
  };
  for (int i = 0; i < 15 * 64; ++i) queue_one();
  EXPECT_THROW(queue_one(), NoRoom);
  EXPECT_NO_THROW(reply.resize(kMiB));
  EXPECT_THROW(reply.grow(1), NoRoom);

  waiting.clear();
  EXPECT_NO_THROW(reply.resize(14 * kMiB));
}

}  // namespace
}  // namespace lockstep
