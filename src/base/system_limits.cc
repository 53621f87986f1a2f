#include "base/system_limits.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/sizes.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The file's word number `index`, if it is a positive number and not "max" or -1.
std::optional<uint64_t> read_number(const fs::path& file, int index = 0) {
  std::ifstream stream(file);
  int64_t number = 0;
  for (int word = 0; word <= index; ++word) stream >> number;
  if (!stream || number <= 0) return std::nullopt;
  return number;
}

// Number `index` on the line that starts with the word `key`.
std::optional<uint64_t> read_field(const fs::path& file, std::string_view key, int index = 0) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    std::istringstream words(line);
    std::string name;
    uint64_t number = 0;
    words >> name;
    for (int word = 0; word <= index; ++word) words >> number;
    if (words && name == key) return number;
  }
  return std::nullopt;
}

// The process's cgroup folders for `controller` and all their ancestors. Some may not exist: inside
// a container the mount's root is the container's own group.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string line; std::getline(stream, line);) {
    std::istringstream fields(line);
    std::string id, controllers, group;
    std::getline(std::getline(std::getline(fields, id, ':'), controllers, ':'), group);
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  std::string stat_prefix;
};

std::optional<uint64_t> memory_left(const fs::path& folder, const MemoryFiles& files) {
  const std::optional<uint64_t> limit = read_number(folder / files.limit);
  if (!limit) return std::nullopt;
  uint64_t used = read_number(folder / files.usage).value_or(0);
  for (const char* cache : {"active_file", "inactive_file"}) {
    used -=
        std::min(used, read_field(folder / "memory.stat", files.stat_prefix + cache).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

// ZFS keeps files in a cache of its own, which Linux reports as used.
uint64_t reclaimable_zfs_cache(const fs::path& root) {
  const fs::path statistics = root / "proc/spl/kstat/zfs/arcstats";
  const uint64_t size = read_field(statistics, "size", 1).value_or(0);
  return size - std::min(size, read_field(statistics, "c_min", 1).value_or(size));
}

}  // namespace

uint64_t available_memory(const fs::path& root) {
  const std::optional<uint64_t> kib = read_field(root / "proc/meminfo", "MemAvailable:");
  uint64_t bytes = kib ? *kib * kKiB + reclaimable_zfs_cache(root)
                       : ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const MemoryFiles& files :
         {MemoryFiles{"memory.max", "memory.current", ""},
          MemoryFiles{"memory.high", "memory.current", ""},
          MemoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
      bytes = std::min(bytes, memory_left(folder, files).value_or(bytes));
    }
  }
  return bytes;
}

uint64_t default_memory_budget(const fs::path& root) {
  const uint64_t bytes = available_memory(root);
  return bytes - std::clamp(bytes / 32, std::min(bytes / 8, kGiB), 16 * kGiB);
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> cores;
  const auto limit_by = [&](std::optional<uint64_t> quota, std::optional<uint64_t> period) {
    if (!quota || !period) return;
    const int whole = static_cast<int>(std::clamp<uint64_t>(*quota / *period, 1, 1 << 20));
    cores = std::min(cores.value_or(whole), whole);
  };
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    limit_by(read_number(folder / "cpu.max"), read_number(folder / "cpu.max", 1));
    limit_by(read_number(folder / "cpu.cfs_quota_us"), read_number(folder / "cpu.cfs_period_us"));
  }
  return cores;
}

std::string host_name() {
  char name[256] = {};
  ::gethostname(name, sizeof name - 1);
  return name;
}

std::string host_identity() {
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  return host_name() + " " + identity;
}

uint64_t peak_resident_memory() {
  return read_field("/proc/self/status", "VmHWM:").value_or(0) * kKiB;
}

}  // namespace lockstep
