#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// What is left of a token without case, marks, compatibility forms and outer blanks. `name` is as
// tokenizer.json writes it.
std::string engram_token_key(std::string_view name);

// The folded id of each token: the distinct keys, numbered in the order of their first appearance.
std::vector<int32_t> engram_token_map(std::span<const std::string> token_names);

}  // namespace lockstep
