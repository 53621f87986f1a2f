#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "base/system_limits.h"
#include "base/topology.h"

namespace lockstep::testing {
namespace {

// Linux's numbering: a core's second hyperthread comes after all the first ones.
constexpr const char* kTwoSockets =
    "package:2 numa:1 core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
constexpr const char* kTwoLargeSocketsOfFourNodes = "package:2 group:4 numa:1 core:16 pu:2";

[[noreturn]] void print_share_and_exit(const char* machine, int rank, int ranks) {
  ::setenv("HWLOC_SYNTHETIC", machine, 1);
  confine_to_share(rank, ranks);
  std::cerr << "nodes " << topology().nodes << ", CPUs " << topology().cpus << ", "
            << default_threads() << " threads.";
  std::_Exit(0);
}

// The topology is discovered once, so each rank is a process of its own.
void expect_share(const char* machine, int rank, int ranks, const std::string& share, int cores) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const int threads = std::clamp(cpu_quota().value_or(cores * ranks) / ranks, 1, cores);
  EXPECT_EXIT(print_share_and_exit(machine, rank, ranks), ::testing::ExitedWithCode(0),
              share + ", " + std::to_string(threads) + " threads");
}

TEST(Placement, EachOfTwoRanksGetsASocketAndAThreadForEachCore) {
  expect_share(kTwoSockets, 0, 2, "nodes 0, CPUs 0-3,8-11", 4);
  expect_share(kTwoSockets, 1, 2, "nodes 1, CPUs 4-7,12-15", 4);
}

TEST(Placement, MoreRanksThanNodesStayWithinOne) {
  expect_share(kTwoSockets, 1, 4, "nodes 0, CPUs 2-3,10-11", 2);
  expect_share(kTwoSockets, 2, 4, "nodes 1, CPUs 4-5,12-13", 2);
}

TEST(Placement, ALargeMachineIsDividedByNodesOrBySockets) {
  expect_share(kTwoLargeSocketsOfFourNodes, 5, 8, "nodes 5, CPUs 160-191", 16);
  expect_share(kTwoLargeSocketsOfFourNodes, 1, 2, "nodes 4-7, CPUs 128-255", 64);
}

TEST(Placement, MoreRanksThanCoresTakeTurns) {
  expect_share(kTwoSockets, 13, 16, "nodes 1, CPUs 5,13", 1);
}

// Where the kernel has no policies, or forbids them, both answers are -1.
long memory_policy() {
  int mode = -1;
  ::syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0);
  return mode;
}

[[noreturn]] void exit_with_whether_the_policy_changed() {
  const unsigned long first_node = 1;
  ::syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 2);
  const long before = memory_policy();
  confine_to_share(0, 1);
  std::_Exit(memory_policy() == before ? 0 : 1);
}

TEST(Placement, TheUsersMemoryPolicyIsKept) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(exit_with_whether_the_policy_changed(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace lockstep::testing
