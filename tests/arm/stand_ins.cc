// In place of the three files of base/ that need a compiled library. None has a part in a result.

#include <xxhash.h>

#include <cstdio>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/topology.h"

namespace lockstep {

void write_log(bool /*warning*/, std::string_view line) { fmt::print(stderr, "{}\n", line); }

// Only the prefix cache, the disk cache and ranks use it.
Digest sha256(std::initializer_list<std::span<const std::byte>> /*parts*/) {
  fail("this build has no SHA-256. Turn the prefix cache off.");
}
std::string to_hex(const Digest& /*digest*/) { fail("this build has no digests to print."); }

uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

const Topology& topology() {
  static const Topology machine = {.cpu_name = "qemu", .cores = {{0}}};
  return machine;
}
int default_threads() { return 1; }
std::vector<int> cpus_of_thread(const Topology& /*machine*/, int /*index*/, int /*threads*/) {
  return {};
}
void pin_this_thread(const std::vector<int>& /*cpus*/) {}

}  // namespace lockstep
