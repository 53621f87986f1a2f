#pragma once

#include <string>
#include <vector>

namespace lockstep {

// The part of the machine that this process may run on.
struct Topology {
  std::string cpu_name;
  int numa_nodes = 1;

  std::vector<std::vector<int>> cores;  // each physical core's logical CPUs, neighbours adjacent
  std::string cpus{};                   // as in "0-15,64-79"
  std::string nodes{};
  int sharers = 1;                // the ranks that divide this process's cgroup
  std::vector<int> speeds{};      // of each core, in percent of the fastest; empty if unknown
  std::vector<int> node_cores{};  // how many of the cores, in order, are nearest to each node
};

// Discovered on the first call, before any thread is pinned. HWLOC_SYNTHETIC or HWLOC_XMLFILE can
// stand in for a machine.
const Topology& topology();

// Keeps this process, and where possible its memory, to share `index` of `count` equal runs of its
// cores. With as many shares as NUMA nodes, each is a node. Call it before starting any thread.
void confine_to_share(int index, int count);

// One for each physical core that is not far slower than the fastest, within the cgroups' CPU
// quota.
int default_threads();

// The CPUs for thread `index` of `threads`: one physical core, or an equal share of them when there
// are fewer threads than cores, so that two such processes do not pile onto the same cores. Fast
// cores come first. A lone thread gets every CPU, as do more threads than cores.
std::vector<int> cpus_of_thread(const Topology& machine, int index, int threads);

// Does nothing where the system forbids it.
void pin_this_thread(const std::vector<int>& cpus);

}  // namespace lockstep
