#include "base/topology.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <iostream>
#include <thread>

#include "base/system_limits.h"

namespace lockstep::testing {
namespace {

using Cpus = std::vector<int>;

TEST(Topology, ThreadsGetACoreEachOrAShareOrEverything) {
  const Topology machine = {"", 1, {{0, 4}, {1, 5}, {2, 6}, {3, 7}}};
  for (int i = 0; i < 4; ++i) EXPECT_EQ(cpus_of_thread(machine, i, 4), (Cpus{i, i + 4}));
  EXPECT_EQ(cpus_of_thread(machine, 0, 2), (Cpus{0, 4, 1, 5}));
  EXPECT_EQ(cpus_of_thread(machine, 1, 2), (Cpus{2, 6, 3, 7}));
  EXPECT_EQ(cpus_of_thread(machine, 1, 3), (Cpus{1, 5}));
  EXPECT_EQ(cpus_of_thread(machine, 2, 3), (Cpus{2, 6, 3, 7}));
  EXPECT_EQ(cpus_of_thread(machine, 4, 5), (Cpus{0, 4, 1, 5, 2, 6, 3, 7}));
}

TEST(Topology, PinsOnlyTheCallingThread) {
  const int cpu = topology().cores.back().back();
  const auto allowed = [] {
    cpu_set_t set;
    EXPECT_EQ(::sched_getaffinity(0, sizeof set, &set), 0);
    return CPU_COUNT(&set);
  };
  const int before = allowed();
  std::thread([&] {
    pin_this_thread({cpu});
    pin_this_thread({1 << 14});  // no such CPU
    EXPECT_EQ(allowed(), 1);
    EXPECT_EQ(::sched_getcpu(), cpu);
  }).join();
  EXPECT_EQ(allowed(), before);
}

[[noreturn]] void print_topology_and_exit() {
  const int cores = static_cast<int>(topology().cores.size());
  std::cerr << topology().numa_nodes << " nodes, " << cores << " cores, " << default_threads()
            << " threads:";
  for (int thread = 0; thread < cores; ++thread) {
    for (const int cpu : cpus_of_thread(topology(), thread, cores)) std::cerr << " " << cpu;
    std::cerr << ";";
  }
  std::_Exit(0);
}

// The topology is discovered once, so these two start a process of their own.
TEST(Topology, TwoSocketsWithHyperthreadsGetAThreadForEachCore) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const std::string threads = std::to_string(std::min(6, cpu_quota().value_or(6)));
  const char* machine = "package:2 numa:1 core:3 pu:2(indexes=0,6,1,7,2,8,3,9,4,10,5,11)";
  EXPECT_EXIT((::setenv("HWLOC_SYNTHETIC", machine, 1), print_topology_and_exit()),
              ::testing::ExitedWithCode(0),
              "2 nodes, 6 cores, " + threads + " threads: 0 6; 1 7; 2 8; 3 9; 4 10; 5 11;$");
}

TEST(Topology, OnlyTheAllowedCoresCount) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT((pin_this_thread({::sched_getcpu()}), print_topology_and_exit()),
              ::testing::ExitedWithCode(0), "1 cores, 1 threads: [0-9]+;$");
}

}  // namespace
}  // namespace lockstep::testing
