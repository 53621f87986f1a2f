#include "base/system_limits.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/sizes.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

// A made-up /proc and /sys, on a machine with 8 GiB available.
class SystemLimits : public ::testing::Test {
 protected:
  SystemLimits() {
    put("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable:  8388608 kB");
  }

  void put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    write_file(root_.path() / name, text + "\n");
  }
  void put_group(const std::string& name, const std::string& text) const {
    put("sys/fs/cgroup/" + name, text);
  }
  static std::string gib(uint64_t count) { return std::to_string(count * kGiB); }

  uint64_t memory() const { return available_memory(root_.path()); }
  uint64_t budget() const { return default_memory_budget(root_.path()); }
  std::optional<int> cores() const { return cpu_quota(root_.path()); }

 private:
  TempDir root_;
};

TEST_F(SystemLimits, WithoutLimitsTheMachineDecides) {
  EXPECT_EQ(memory(), 8 * kGiB);
  put("proc/self/cgroup", "0::/job");
  put_group("job/memory.max", "max");
  put_group("job/cpu.max", "max 100000");
  EXPECT_EQ(memory(), 8 * kGiB);
  EXPECT_EQ(cores(), std::nullopt);
  put_group("job/memory.max", gib(64));
  EXPECT_EQ(memory(), 8 * kGiB);
}

TEST_F(SystemLimits, ZfsCacheCountsAsFreeDownToItsMinimum) {
  put("proc/spl/kstat/zfs/arcstats", "9 1 0x01 147 39984 3 8\nname type data\nc 4 " + gib(7) +
                                         "\nc_min 4 " + gib(1) + "\nsize 4 " + gib(6));
  EXPECT_EQ(memory(), 13 * kGiB);
  put("proc/self/cgroup", "0::/job");
  put_group("job/memory.max", gib(4));
  EXPECT_EQ(memory(), 4 * kGiB);
}

TEST_F(SystemLimits, TheDefaultBudgetLeavesHeadroom) {
  for (const auto& [mib, left] :
       {std::pair{800, 100}, {16384, 1024}, {196608, 6144}, {1 << 20, 16384}}) {
    put("proc/meminfo", "MemAvailable: " + std::to_string(mib * kKiB) + " kB");
    EXPECT_EQ(budget(), (mib - left) * kMiB);
  }
}

TEST_F(SystemLimits, V2CountsPageCacheAsFree) {
  put("proc/self/cgroup", "0::/job");
  put_group("job/memory.max", gib(6));
  put_group("job/memory.current", gib(5));
  put_group("job/memory.stat",
            "anon " + gib(2) + "\ninactive_file " + gib(2) + "\nactive_file " + gib(1));
  EXPECT_EQ(memory(), 4 * kGiB);
  put_group("job/memory.high", gib(3));
  EXPECT_EQ(memory(), kGiB);
  put_group("job/memory.high", gib(1));
  EXPECT_EQ(memory(), 0);
}

TEST_F(SystemLimits, V2TakesTheTightestAncestor) {
  put("proc/self/cgroup", "0::/slice/unit/job");
  put_group("slice/unit/job/memory.max", gib(4));
  put_group("slice/unit/job/cpu.max", "800000 100000");
  put_group("slice/memory.max", gib(7));
  put_group("slice/memory.current", gib(5));
  put_group("slice/cpu.max", "175000 50000");
  put_group("other/memory.max", gib(1));
  EXPECT_EQ(memory(), 2 * kGiB);
  EXPECT_EQ(cores(), 3);
}

TEST_F(SystemLimits, AContainerSeesItsOwnGroupAtTheRoot) {
  put("proc/self/cgroup", "0::/docker/abc");
  put_group("memory.max", gib(2));
  put_group("cpu.max", "25000 100000");
  EXPECT_EQ(memory(), 2 * kGiB);
  EXPECT_EQ(cores(), 1);
}

TEST_F(SystemLimits, V1HasATreeForEachController) {
  put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/a\n3:cpu,cpuacct:/b\n1:name=systemd:/\n0::/");
  put_group("memory/memory.limit_in_bytes", "9223372036854771712");
  put_group("cpu/cpu.cfs_quota_us", "-1");
  put_group("cpu/cpu.cfs_period_us", "100000");
  put_group("cpu/other/cpu.cfs_quota_us", "100000");
  put_group("cpu/other/cpu.cfs_period_us", "100000");
  EXPECT_EQ(memory(), 8 * kGiB);
  EXPECT_EQ(cores(), std::nullopt);

  put_group("memory/a/memory.limit_in_bytes", gib(5));
  put_group("memory/a/memory.usage_in_bytes", gib(4));
  put_group("memory/a/memory.stat", "inactive_file 0\ntotal_inactive_file " + gib(2));
  put_group("cpu/b/cpu.cfs_quota_us", "450000");
  put_group("cpu/b/cpu.cfs_period_us", "100000");
  EXPECT_EQ(memory(), 3 * kGiB);
  EXPECT_EQ(cores(), 4);
}

TEST_F(SystemLimits, PeakMemoryCountsTouchedPages) {
  Arena arena;
  std::fill_n(arena.take<char>(32 * kMiB), 32 * kMiB, 1);
  EXPECT_GE(peak_resident_memory(), 32 * kMiB);
  EXPECT_LT(peak_resident_memory(), kGiB);
}

}  // namespace
}  // namespace lockstep::testing
