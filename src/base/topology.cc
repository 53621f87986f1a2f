#include "base/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/system_limits.h"

namespace lockstep {
namespace {

// In percent of the fastest core. A maker's favoured cores differ from the others by less than
// this.
constexpr int kLeastFastSpeed = 90;
// Low-power and little cores cost more at each barrier than they add.
constexpr int kLeastUsefulSpeed = 60;
// For a kind of core that is known only to be slower than another.
constexpr int kUnratedSlowSpeed = 75;

std::string list_of(hwloc_const_bitmap_t set) {
  std::string text(std::max(0, hwloc_bitmap_list_snprintf(nullptr, 0, set)), ' ');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, set);
  return text;
}

// A number that the system gives for a kind of core, or 0.
int64_t rating_of(hwloc_topology_t machine, int kind, std::string_view name) {
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  hwloc_cpukinds_get_info(machine, kind, nullptr, nullptr, &count, &infos, 0);
  for (unsigned i = 0; i < count; ++i) {
    if (infos[i].name == name) return std::atoi(infos[i].value);
  }
  return 0;
}

// Each kind's speed. Some kernels give every core of a hybrid CPU the same capacity.
std::vector<int> speeds_of_kinds(hwloc_topology_t machine) {
  const int kinds = hwloc_cpukinds_get_nr(machine, 0);
  if (kinds < 2) return {};
  std::vector<int> speeds(kinds);
  for (const std::string_view name : {"LinuxCapacity", "FrequencyMaxMHz"}) {
    std::vector<int64_t> ratings(kinds);
    for (int kind = 0; kind < kinds; ++kind) ratings[kind] = rating_of(machine, kind, name);
    const auto [least, most] = std::ranges::minmax(ratings);
    if (least <= 0 || least == most) continue;
    for (int kind = 0; kind < kinds; ++kind)
      speeds[kind] = static_cast<int>(100 * ratings[kind] / most);
    return speeds;
  }
  // hwloc lists the kinds from the slowest, if it can rank them at all.
  int rank = -1;
  hwloc_cpukinds_get_info(machine, kinds - 1, nullptr, &rank, nullptr, nullptr, 0);
  std::fill(speeds.begin(), speeds.end() - 1, rank < 0 ? 100 : kUnratedSlowSpeed);
  speeds.back() = 100;
  return speeds;
}

int cores_as_fast_as(const Topology& machine, int speed) {
  const auto slower = std::ranges::count_if(machine.speeds, [=](int each) { return each < speed; });
  return static_cast<int>(std::ssize(machine.cores) - slower);
}

// The CPUs of share `index` of `count` equal runs of cores.
std::vector<int> share_of_cores(const std::vector<std::vector<int>>& cores, int index, int count) {
  std::vector<int> cpus;
  for (size_t core = index * cores.size() / count; core < (index + 1) * cores.size() / count;
       ++core)
    cpus.insert(cpus.end(), cores[core].begin(), cores[core].end());
  return cpus;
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

  const std::vector<int> speeds = speeds_of_kinds(machine);
  const int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
  hwloc_obj_t last_home = nullptr;
  for (unsigned index = 0; index < hwloc_get_nbobjs_by_depth(machine, depth); ++index) {
    // Memory hangs from the part of the machine that it is local to. Nodes that hang from the same
    // part, as DRAM and CXL memory may, count as one.
    hwloc_obj_t home = hwloc_get_obj_by_depth(machine, depth, index);
    hwloc_const_cpuset_t set = home->cpuset;
    while (home->memory_arity == 0 && home->parent != nullptr) home = home->parent;
    if (std::exchange(last_home, home) != home) found.node_cores.push_back(0);
    ++found.node_cores.back();
    std::vector<int>& core = found.cores.emplace_back();
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu)) {
      core.push_back(cpu);
    }
    if (speeds.empty()) continue;
    const int kind = hwloc_cpukinds_get_by_cpuset(machine, set, 0);
    found.speeds.push_back(kind < 0 ? 100 : speeds[kind]);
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
                                   : share_of_cores(machine.cores, index, count));
  machine.sharers = count;
}

int default_threads() {
  const int cores = std::max(1, cores_as_fast_as(topology(), kLeastUsefulSpeed));
  const std::optional<int> quota = cpu_quota();
  return quota ? std::clamp(*quota / topology().sharers, 1, cores) : cores;
}

std::vector<int> cpus_of_thread(const Topology& machine, int index, int threads) {
  const int cores = static_cast<int>(machine.cores.size());
  if (threads == 1 || threads > cores) return share_of_cores(machine.cores, 0, 1);
  const int fast = cores_as_fast_as(machine, kLeastFastSpeed);
  if (fast == cores) return share_of_cores(machine.cores, index, threads);

  std::vector<int> order(cores);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int core) {
    return std::min(machine.speeds[core], kLeastFastSpeed);
  });
  std::vector<std::vector<int>> fastest(std::max(threads, fast));
  for (size_t i = 0; i < fastest.size(); ++i) fastest[i] = machine.cores[order[i]];
  return share_of_cores(fastest, index, threads);
}

void pin_this_thread(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  std::vector<cpu_set_t> set(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
  const size_t bytes = set.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, set.data());
  ::sched_setaffinity(0, bytes, set.data());
}

}  // namespace lockstep
