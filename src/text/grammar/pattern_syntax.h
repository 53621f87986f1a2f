#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "text/grammar/automaton.h"

namespace lockstep {

inline constexpr size_t kMaxPatternBytes = size_t{1} << 16;
inline constexpr int kMaxGroupDepth = 64;

struct PatternNode {
  enum Kind { kSequence, kAlternatives, kCharacter, kRepeat, kBegin, kEnd, kAhead, kNotAhead };

  Kind kind = kSequence;
  std::vector<PatternNode> parts{};
  CharacterSet characters{};
  int lowest = 0;  // Of repeats.
  int highest = 0;
};

// Reads the regular part of ECMA-262's syntax. Throws an Error whose message follows the name of
// the pattern, as in "has an unclosed group".
PatternNode parse_pattern(std::string_view pattern, Budget& budget);

}  // namespace lockstep
