#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"

namespace lockstep {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr int kUnbounded = std::numeric_limits<int>::max();

struct CharacterRange {
  char32_t first = 0;
  char32_t last = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the 0 that the compiler compares with.
  auto operator<=>(const CharacterRange&) const = default;
};

// Ascending and apart.
using CharacterSet = std::vector<CharacterRange>;

// Splits Unicode into runs, and groups the runs into classes whose characters behave alike.
struct Alphabet {
  // No set holds part of a class. Class 0 is the surrogates, which no text contains.
  Alphabet(const std::vector<CharacterSet>& sets, Budget& budget);

  size_t run_of(char32_t code) const {
    return std::ranges::upper_bound(starts, code) - starts.begin() - 1;
  }
  int class_of(char32_t code) const { return code < 128 ? ascii[code] : classes[run_of(code)]; }
  // By class.
  std::vector<CharacterSet> sets() const;

  std::vector<char32_t> starts;  // Of each run, and then the end of Unicode.
  std::vector<int> classes;      // Of each run.
  std::array<int, 128> ascii{};
  std::vector<char32_t> examples;  // Of each class.
};

// A regular language of characters, as a deterministic automaton that starts in state 0. No move
// leads to a state from which no text ends.
class Automaton {
 public:
  static constexpr int kDead = -1;

  // `moves` is [states, classes].
  Automaton(Alphabet alphabet, std::vector<int> moves, const std::vector<bool>& accepting);

  const Alphabet& alphabet() const { return alphabet_; }
  int states() const { return static_cast<int>(shortest_.size()); }
  int classes() const { return static_cast<int>(alphabet_.examples.size()); }
  int move(int state, int of_class) const {
    return state == kDead ? kDead : moves_[state * classes() + of_class];
  }
  int after(int state, char32_t code) const { return move(state, alphabet_.class_of(code)); }
  // The fewest characters that end a text from here, or kUnbounded.
  int shortest(int state) const { return shortest_[state]; }
  bool accepts(int state) const { return state != kDead && shortest_[state] == 0; }
  bool is_empty() const { return shortest_[0] == kUnbounded; }
  // `text` is valid UTF-8.
  bool matches(std::string_view text) const;

 private:
  Alphabet alphabet_;
  std::vector<int> moves_;
  std::vector<int> shortest_;
};

using Language = std::shared_ptr<const Automaton>;

enum class SetOperation { kBoth, kEither, kOnlyFirst };
Language combine(const Automaton& first, SetOperation operation, const Automaton& second,
                 Budget& budget);

}  // namespace lockstep
