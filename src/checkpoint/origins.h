#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/file.h"

namespace lockstep {

// Two releases of a model can have the same config, index and headers, so only what `hf download`
// left beside the shards tells them apart: the cached repository that a link leads into, or the
// revision noted for a file of a --local-dir. If those disagree, names a shard and the fix.
std::optional<std::string> find_mixed_origins(std::span<const File* const> shards);

}  // namespace lockstep
