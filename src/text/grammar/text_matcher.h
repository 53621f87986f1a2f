#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "text/grammar/automaton.h"
#include "text/grammar/json_scanners.h"

namespace lockstep {

struct CountRange {
  int lowest = 0;
  int highest = kUnbounded;

  void narrow(const CountRange& other) {
    *this = {std::max(lowest, other.lowest), std::min(highest, other.highest)};
  }
  bool contains(int count) const { return count >= lowest && count <= highest; }
  bool is_empty() const { return lowest > highest; }
  bool operator==(const CountRange&) const = default;
};

// The texts of a language that have a length in a range.
class TextRule {
 public:
  static constexpr int kHorizon = 32;  // In characters.

  TextRule(Language language, CountRange length, Budget& budget);

  const Automaton& automaton() const { return *language_; }
  const CountRange& length() const { return length_; }
  // Whether a text that has reached `state` with `count` characters has an ending.
  bool can_end(int state, int count) const {
    if (state == Automaton::kDead) return false;
    const int lacking = std::max(0, length_.lowest - count);
    const int fewest = fewest_[static_cast<size_t>(lacking) * language_->states() + state];
    return fewest != kUnbounded && fewest <= length_.highest - count;
  }
  // The number of endings from `state`, whatever their length, or kUnbounded for that or more.
  int endings(int state) const { return state == Automaton::kDead ? 0 : endings_[state]; }
  // Whether every text that has an ending has very many.
  bool is_endless() const { return is_endless_; }
  // With this much room or more, the greatest length decides nothing.
  int ample_room() const { return ample_room_; }
  // Equal for states that, apart from the rule's length, go on alike up to the horizon.
  int kin(int state) const { return kin_.empty() ? state : kin_[state]; }

 private:
  void count_endings();
  void find_kin(Budget& budget);

  Language language_;
  CountRange length_;
  // [length.lowest + 1, states]: the shortest ending that has at least so many characters.
  std::vector<int> fewest_;
  std::vector<int> endings_;
  std::vector<int> kin_;
  bool is_endless_ = true;
  int ample_room_ = 0;
};

// Follows a text under a rule, which must outlive it, and accepts only what leaves an ending.
class TextMatcher {
 public:
  explicit TextMatcher(const TextRule& rule) : rule_(&rule) {}

  // Of UTF-8. After a false from any of these, the matcher is of no more use.
  bool push(char byte) {
    if (utf8_.between_characters() && (byte & 0x80) == 0) return push_character(byte);
    if (!utf8_.push(byte)) return false;  // It sees no ASCII, and so no escapes.
    const CharacterRange codes = {utf8_.lowest_code(), utf8_.highest_code()};
    return utf8_.between_characters() ? push_character(codes.first) : allows_any(codes);
  }
  bool push(std::string_view bytes);
  bool push_character(char32_t code) {
    state_ = rule_->automaton().after(state_, code);
    return rule_->can_end(state_, ++count_);
  }

  bool allows_any(CharacterRange codes) const;
  bool between_characters() const { return utf8_.between_characters(); }
  bool complete() const;

  const TextRule& rule() const { return *rule_; }
  // These two disregard the rule's length.
  int64_t endings() const { return rule_->endings(state_); }
  int64_t endings_after(CharacterRange codes) const;

  // Between characters, matchers with the same outlook accept the same up to the horizon.
  using Outlook = std::tuple<const TextRule*, int, int, int>;
  Outlook outlook() const;

 private:
  const TextRule* rule_;
  int state_ = 0;
  int count_ = 0;
  StringScanner utf8_;
};

// Follows one of a list of texts, which is sorted and must outlive it.
class ChoiceMatcher {
 public:
  explicit ChoiceMatcher(const std::vector<std::string>& choices)
      : first_(choices.data()), end_(choices.data() + choices.size()) {}

  // After a false, the matcher is of no more use.
  bool push(char byte);
  bool push(std::string_view bytes);
  bool complete() const { return first_->size() == length_; }

 private:
  // Those that start with the bytes so far.
  const std::string* first_;
  const std::string* end_;
  size_t length_ = 0;
};

}  // namespace lockstep
