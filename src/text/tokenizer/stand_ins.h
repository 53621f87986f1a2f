#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// The reference tokenizer classifies characters by Unicode 16, and PCRE2 10.42 by Unicode 14,
// so a recent emoji would split differently. This replaces each character on which they
// may disagree by an old one of the same category and length. `text` is valid UTF-8.
std::string with_stand_ins(std::string_view text);

}  // namespace lockstep
