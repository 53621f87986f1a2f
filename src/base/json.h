#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace lockstep {

using Json = nlohmann::json;
// Keeps the order of keys, which prompts depend on. Finding a key takes linear time.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;

// Parses `text`, which may start with a byte-order mark. `source` names it in errors.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const std::filesystem::path& path);

// The same for requests, also in linear time. A repeated key keeps its first place and last value.
// An integer beyond 64 bits becomes a binary value that holds its digits, so that none is lost.
// Half a surrogate pair, which JavaScript sends when it cuts a string, becomes U+FFFD.
OrderedJson parse_ordered_json(std::string_view text, std::string_view source);

}  // namespace lockstep
