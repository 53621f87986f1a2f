#include "base/topology.h"

#include <gtest/gtest.h>
#include <hwloc.h>
#include <sched.h>

#include <cstdlib>
#include <iostream>
#include <thread>

#include "base/system_limits.h"
#include "support/files.h"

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

TEST(Topology, FastCoresComeFirst) {
  const Topology machine = {.cpu_name = "",
                            .cores = {{0}, {1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}, {10}},
                            .speeds = {50, 70, 95, 100, 95, 95, 70}};
  EXPECT_EQ(cpus_of_thread(machine, 0, 1).size(), 11);
  EXPECT_EQ(cpus_of_thread(machine, 0, 2), (Cpus{2, 3, 4, 5}));
  EXPECT_EQ(cpus_of_thread(machine, 1, 2), (Cpus{6, 7, 8, 9}));
  const std::vector<Cpus> in_order = {{2, 3}, {4, 5}, {6, 7}, {8, 9}, {1}, {10}, {0}};
  for (int threads = 4; threads <= 7; ++threads) {
    for (int i = 0; i < threads; ++i) EXPECT_EQ(cpus_of_thread(machine, i, threads), in_order[i]);
  }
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

// The topology is discovered once, so these tests start a process of their own.
TEST(Topology, TwoSocketsWithHyperthreadsGetAThreadForEachCore) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const std::string threads = std::to_string(std::min(6, cpu_quota().value_or(6)));
  const char* machine = "package:2 numa:1 core:3 pu:2(indexes=0,6,1,7,2,8,3,9,4,10,5,11)";
  EXPECT_EXIT((::setenv("HWLOC_SYNTHETIC", machine, 1), print_topology_and_exit()),
              ::testing::ExitedWithCode(0),
              "2 nodes, 6 cores, " + threads + " threads: 0 6; 1 7; 2 8; 3 9; 4 10; 5 11;$");
}

[[noreturn]] void print_nodes_and_exit(const char* machine) {
  ::setenv("HWLOC_SYNTHETIC", machine, 1);
  for (const int cores : topology().node_cores) std::cerr << cores << ";";
  std::_Exit(0);
}

TEST(Topology, CountsTheCoresNearestToEachNode) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto expect = [](const char* machine, const char* counts) {
    EXPECT_EXIT(print_nodes_and_exit(machine), ::testing::ExitedWithCode(0), counts);
  };
  expect("package:2 core:3 pu:2", "^6;$");
  expect("package:2 group:4 numa:1 core:16 pu:2", "^(16;){8}$");
  expect("package:2 [numa] [numa] core:3 pu:2", "^3;3;$");
}

struct CoreKind {
  const char* cpus;
  const char* rating;
};

// Six cores, of which the middle two have a second hardware thread. A synthetic topology cannot
// have kinds, so they are added and the whole is read back as XML.
[[noreturn]] void print_hybrid_and_exit(std::string key, std::initializer_list<CoreKind> kinds) {
  hwloc_topology_t machine = nullptr;
  hwloc_topology_init(&machine);
  hwloc_topology_set_synthetic(machine, "package:1 core:6 pu:2");
  hwloc_topology_load(machine);
  hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
  hwloc_bitmap_list_sscanf(cpus, "0,2,4-8,10");
  hwloc_topology_restrict(machine, cpus, 0);
  for (int rank = 0; const CoreKind& kind : kinds) {
    std::string rating = kind.rating;
    hwloc_info_s info = {key.data(), rating.data()};
    hwloc_bitmap_list_sscanf(cpus, kind.cpus);
    hwloc_cpukinds_register(machine, cpus, rank++, 1, &info, 0);
  }
  {
    const TempDir folder;
    const std::string file = folder.path() / "machine.xml";
    hwloc_topology_export_xml(machine, file.c_str(), 0);
    ::setenv("HWLOC_XMLFILE", file.c_str(), 1);
    topology();
  }
  print_topology_and_exit();
}

TEST(Topology, HybridCpusStartOnTheFastCoresAndLeaveOutTheSlowest) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto expect = [](const char* key, std::initializer_list<CoreKind> kinds, int threads,
                         const std::string& order) {
    EXPECT_EXIT(print_hybrid_and_exit(key, kinds), ::testing::ExitedWithCode(0),
                std::to_string(std::min(threads, cpu_quota().value_or(threads))) +
                    " threads: " + order + "$");
  };
  // Performance, efficiency and low-power cores; big and little ones; and kinds without a rating.
  expect("FrequencyMaxMHz", {{"0,2", "2500"}, {"8,10", "3800"}, {"4-7", "4800"}}, 4,
         "4 5; 6 7; 8; 10; 0; 2;");
  expect("LinuxCapacity", {{"0,2,8,10", "414"}, {"4-7", "1024"}}, 2, "4 5; 6 7; 0; 2; 8; 10;");
  expect("CoreType", {{"0,2,8,10", "IntelAtom"}, {"4-7", "IntelCore"}}, 6,
         "4 5; 6 7; 0; 2; 8; 10;");
}

TEST(Topology, OnlyTheAllowedCoresCount) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT((pin_this_thread({::sched_getcpu()}), print_topology_and_exit()),
              ::testing::ExitedWithCode(0), "1 cores, 1 threads: [0-9]+;$");
}

}  // namespace
}  // namespace lockstep::testing
