#pragma once

#include <string_view>

#include "text/grammar/automaton.h"

namespace lockstep {

struct StringFormat {
  Language language;
  int longest = kUnbounded;
  bool is_ascii_part = false;  // The format also has values beyond ASCII, which are left out.
};

// Null if the format is not one that is enforced. Each is compiled once.
const StringFormat* find_string_format(std::string_view name);

}  // namespace lockstep
