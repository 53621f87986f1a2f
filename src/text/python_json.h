#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// The model was trained on JSON as Python prints it, and other spellings are other tokens.

// In quotes, with characters beyond ASCII left as they are.
std::string python_json_string(std::string_view text);
// Such as `1.0`, `1e-07` and `1e+16`. `value` is finite.
std::string python_json_float(double value);

}  // namespace lockstep
