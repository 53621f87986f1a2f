#pragma once

#include <string>

namespace lockstep {

// How every DeepSeek tokenizer splits a text, as the `pre_tokenizer` of a tokenizer.json.
std::string pre_tokenizer_json();

}  // namespace lockstep
