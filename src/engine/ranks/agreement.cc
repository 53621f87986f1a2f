#include "engine/ranks/agreement.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/system_limits.h"
#include "checkpoint/identity.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The same on two ranks only if they have one config, and read the same files on the same host.
std::string local_identity(const Checkpoint& checkpoint) {
  std::string identity =
      fmt::format("{} {}", host_identity(), to_hex(config_digest(checkpoint.config())));
  for (const File* file : checkpoint.files()) {
    const FileStamp stamp = file->stamp();
    identity += fmt::format(" {}:{}", stamp.device, stamp.inode);
  }
  return identity;
}

fs::path memo_folder(const Options& options) {
  if (!options.cache_dir.empty()) return options.cache_dir;
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "lockstep"}, {"HOME", ".cache/lockstep"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return fs::path(folder) / below;
  }
  return {};
}

}  // namespace

void require_same_model(RankGroup& ranks, const Checkpoint& checkpoint, const Options& options,
                        int threads) {
  ranks.require_same("precision", std::string(name_of(options.precision)),
                     "Give every rank the same --precision.");
  std::string identity;
  ranks.together([&] { identity = local_identity(checkpoint); });
  if (std::ranges::count(ranks.all_gather(identity), identity) == ranks.place().ranks) return;

  ranks.together([&] {
    ThreadPool pool(threads);
    identity = to_hex(weights_identity(checkpoint, memo_folder(options), pool, options.progress));
  });
  ranks.require_same(
      "weights", identity,
      "Give every rank a copy of the same checkpoint, and of any drafter beside it.");
}

SchedulerConfig common_config(RankGroup& ranks, SchedulerConfig own) {
  for (const std::string& bytes :
       ranks.all_gather({reinterpret_cast<const char*>(&own), sizeof own})) {
    SchedulerConfig other;
    std::memcpy(&other, bytes.data(), sizeof other);
    own.narrow_to(other);
  }
  return own;
}

}  // namespace lockstep
