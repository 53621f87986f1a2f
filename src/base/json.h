#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace lockstep {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 128;

// Parses `text`, which may start with a byte-order mark. `source` names it in errors.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const std::filesystem::path& path);

}  // namespace lockstep
