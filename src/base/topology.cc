#include "base/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>

#include "base/error.h"
#include "base/system_limits.h"

namespace lockstep {
namespace {

std::string list_of(hwloc_const_bitmap_t set) {
  std::string text(std::max(0, hwloc_bitmap_list_snprintf(nullptr, 0, set)), ' ');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, set);
  return text;
}

// With `cpus`, it first binds the process to them.
Topology discover(const std::vector<int>& cpus = {}) {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0 || hwloc_topology_load(machine) != 0) {
    fail("hwloc cannot read this machine's CPUs. Check that /sys is mounted.");
  }
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
  for (const int cpu : cpus) hwloc_bitmap_set(allowed, cpu);
  // Memory is left unbound, since Linux takes a page from the node of the thread that first touches
  // it. A loose binding to several nodes can mean the first alone, and would undo numactl's policy.
  if (!cpus.empty()) hwloc_set_cpubind(machine, allowed, HWLOC_CPUBIND_PROCESS);
  if (!cpus.empty() || hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_PROCESS) == 0) {
    hwloc_topology_restrict(machine, allowed, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS);
  }
  hwloc_bitmap_free(allowed);

  Topology found;
  found.cpus = list_of(hwloc_topology_get_topology_cpuset(machine));
  found.nodes = list_of(hwloc_topology_get_topology_nodeset(machine));
  found.numa_nodes = std::max(1, hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_NUMANODE));
  hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
  const char* name = package != nullptr ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  found.cpu_name = name != nullptr ? name : "unknown CPU";

  const int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
  for (unsigned index = 0; index < hwloc_get_nbobjs_by_depth(machine, depth); ++index) {
    hwloc_const_cpuset_t set = hwloc_get_obj_by_depth(machine, depth, index)->cpuset;
    std::vector<int>& core = found.cores.emplace_back();
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu)) {
      core.push_back(cpu);
    }
  }
  hwloc_topology_destroy(machine);
  return found;
}

Topology& own_topology() {
  static Topology machine = discover();
  return machine;
}

}  // namespace

const Topology& topology() { return own_topology(); }

void confine_to_share(int index, int count) {
  Topology& machine = own_topology();
  // More ranks than cores take turns on them, one core each.
  const int cores = static_cast<int>(machine.cores.size());
  machine = discover(count > cores ? machine.cores[index % cores]
                                   : cpus_of_thread(machine, index, count));
  machine.sharers = count;
}

int default_threads() {
  const int cores = static_cast<int>(topology().cores.size());
  const std::optional<int> quota = cpu_quota();
  return quota ? std::clamp(*quota / topology().sharers, 1, cores) : cores;
}

std::vector<int> cpus_of_thread(const Topology& machine, int index, int threads) {
  const int cores = static_cast<int>(machine.cores.size());
  const int first = threads > cores ? 0 : index * cores / threads;
  const int last = threads > cores ? cores : (index + 1) * cores / threads;
  std::vector<int> cpus;
  for (int core = first; core < last; ++core) {
    cpus.insert(cpus.end(), machine.cores[core].begin(), machine.cores[core].end());
  }
  return cpus;
}

void pin_this_thread(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  std::vector<cpu_set_t> set(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
  const size_t bytes = set.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, set.data());
  ::sched_setaffinity(0, bytes, set.data());
}

}  // namespace lockstep
