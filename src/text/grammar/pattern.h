#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/automaton.h"

namespace lockstep {

enum class PatternScope { kWhole, kAnywhere };

// The texts that match a regular expression. Throws an Error whose message follows the name of the
// pattern, as in "has an unclosed group".
Language compile_pattern(std::string_view pattern, PatternScope scope, Budget* outer = nullptr);

// Exactly these texts, which are valid UTF-8.
Language language_of(const std::vector<std::string>& texts, Budget& budget);

// All texts with a number of characters in this range.
Language language_of_lengths(int lowest, int highest, Budget& budget);

}  // namespace lockstep
