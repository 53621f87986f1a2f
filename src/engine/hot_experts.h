#pragma once

// How much each routed expert has been used, kept in the cache folder across restarts. It decides
// only which experts are in memory, so all copies and quantizations of one config share a file.

#include <filesystem>
#include <span>
#include <vector>

#include "checkpoint/config.h"

namespace lockstep {

// Empty if the file is absent or damaged.
std::vector<float> read_expert_uses(const std::filesystem::path& folder, const Config& config);
// Does nothing if the folder cannot be written to.
void write_expert_uses(const std::filesystem::path& folder, const Config& config,
                       std::span<const float> uses);

}  // namespace lockstep
