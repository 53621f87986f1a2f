#include "engine/hot_experts.h"

#include <algorithm>

#include "base/file.h"
#include "base/private_folder.h"
#include "checkpoint/identity.h"

namespace lockstep {
namespace {

std::filesystem::path uses_path(const std::filesystem::path& folder, const Config& config) {
  return folder / (to_hex(config_digest(config)) + ".lockstep-experts");
}

}  // namespace

// The file is the checksum of the counts, then the counts.
std::vector<float> read_expert_uses(const std::filesystem::path& folder, const Config& config) try {
  const File file = File::open(uses_path(folder, config));
  uint64_t sum = 0;
  file.read(0, std::as_writable_bytes(std::span(&sum, 1)));
  std::vector<float> uses(
      std::min<uint64_t>((file.size() - sizeof sum) / sizeof(float),
                         (config.layers + config.drafter_blocks) * config.experts));
  file.read(sizeof sum, std::as_writable_bytes(std::span(uses)));
  const bool sound = sum == checksum(std::as_bytes(std::span(uses))) &&
                     std::ranges::all_of(uses, [](float count) { return count >= 0; });
  if (!sound) uses.clear();
  return uses;
} catch (const Error&) {
  return {};
}

void write_expert_uses(const std::filesystem::path& folder, const Config& config,
                       std::span<const float> uses) try {
  create_private_folder(folder);
  const File file = File::create(uses_path(folder, config), kPrivateFileMode);
  const uint64_t sum = checksum(std::as_bytes(uses));
  file.write(0, std::as_bytes(std::span(&sum, 1)));
  file.write(sizeof sum, std::as_bytes(uses));
} catch (const Error&) {
  return;  // The next start has no experts in memory.
}

}  // namespace lockstep
