#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/safetensors/safetensors.h"

namespace lockstep {

inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// The tensors of the shards that the folder's index names, which must agree with it. Without an
// index, those of the folder's single shard.
TensorMap read_shards(const std::filesystem::path& folder);

}  // namespace lockstep
