#include "text/grammar/text_matcher.h"

#include <map>
#include <utility>

namespace lockstep {

TextRule::TextRule(Language language, CountRange length, Budget& budget)
    : language_(std::move(language)), length_(length) {
  const Automaton& dfa = *language_;
  budget.spend((1 + static_cast<size_t>(length.lowest)) * dfa.states() * (2 + dfa.classes() / 4));
  for (int state = 0; state < dfa.states(); ++state) fewest_.push_back(dfa.shortest(state));
  for (int row = 0; row < length.lowest; ++row) {
    for (int state = 0; state < dfa.states(); ++state) {
      int fewest = kUnbounded;
      for (int of_class = 1; of_class < dfa.classes(); ++of_class) {
        const int target = dfa.move(state, of_class);
        if (target == Automaton::kDead) continue;
        fewest = std::min(fewest, fewest_[row * dfa.states() + target]);
      }
      fewest_.push_back(fewest == kUnbounded ? fewest : fewest + 1);
    }
  }
  for (const int fewest : fewest_) {
    if (fewest != kUnbounded) ample_room_ = std::max(ample_room_, fewest);
  }
  count_endings();
  find_kin(budget);
}

// A count such as `.{1,255}` has a state for each character, and most can share one mask.
void TextRule::find_kin(Budget& budget) {
  constexpr int kMostStates = 4200;
  const Automaton& dfa = *language_;
  if (dfa.states() > kMostStates) return;
  kin_.assign(dfa.states(), 0);
  size_t families = 1;
  std::vector<int> targets(dfa.classes());
  for (int round = 0; round < kHorizon; ++round) {
    budget.spend(dfa.states() * (1 + dfa.classes() / 8));
    std::map<std::vector<int>, int> numbers;
    std::vector<int> next(dfa.states());
    for (int state = 0; state < dfa.states(); ++state) {
      for (int of_class = 0; of_class < dfa.classes(); ++of_class) {
        const int target = dfa.move(state, of_class);
        targets[of_class] = target == Automaton::kDead ? target : kin_[target];
      }
      next[state] = numbers.try_emplace(targets, numbers.size()).first->second;
    }
    kin_ = std::move(next);
    if (std::exchange(families, numbers.size()) == numbers.size()) return;
  }
}

// A state is counted once all its targets are. Those that remain lead to a loop.
void TextRule::count_endings() {
  const Automaton& dfa = *language_;
  std::vector<int64_t> sizes;
  for (const CharacterSet& set : dfa.alphabet().sets()) {
    int64_t& size = sizes.emplace_back();
    for (const CharacterRange& range : set) size += range.last - range.first + 1;
  }
  std::vector<std::vector<int>> sources(dfa.states());
  std::vector<int> uncounted(dfa.states());
  std::vector<int> ready;
  for (int state = 0; state < dfa.states(); ++state) {
    for (int of_class = 1; of_class < dfa.classes(); ++of_class) {
      const int target = dfa.move(state, of_class);
      if (target == Automaton::kDead) continue;
      sources[target].push_back(state);
      ++uncounted[state];
    }
    if (uncounted[state] == 0) ready.push_back(state);
  }
  endings_.assign(dfa.states(), kUnbounded);
  while (!ready.empty()) {
    const int state = ready.back();
    ready.pop_back();
    int64_t count = dfa.accepts(state) ? 1 : 0;
    for (int of_class = 1; of_class < dfa.classes(); ++of_class) {
      count += sizes[of_class] * endings(dfa.move(state, of_class));
    }
    endings_[state] = static_cast<int>(std::min<int64_t>(count, kUnbounded));
    is_endless_ = is_endless_ && count == 0;
    for (const int source : sources[state]) {
      if (--uncounted[source] == 0) ready.push_back(source);
    }
  }
}

bool TextMatcher::push(std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](char byte) { return push(byte); });
}

bool TextMatcher::allows_any(CharacterRange codes) const {
  const Automaton& dfa = rule_->automaton();
  const Alphabet& alphabet = dfa.alphabet();
  for (size_t run = alphabet.run_of(codes.first); alphabet.starts[run] <= codes.last; ++run) {
    if (rule_->can_end(dfa.move(state_, alphabet.classes[run]), count_ + 1)) return true;
  }
  return false;
}

bool TextMatcher::complete() const {
  return between_characters() && rule_->automaton().accepts(state_) &&
         rule_->length().contains(count_);
}

int64_t TextMatcher::endings_after(CharacterRange codes) const {
  const Automaton& dfa = rule_->automaton();
  const Alphabet& alphabet = dfa.alphabet();
  int64_t count = 0;
  for (size_t run = alphabet.run_of(codes.first); alphabet.starts[run] <= codes.last; ++run) {
    const int64_t size = std::min<char32_t>(alphabet.starts[run + 1], codes.last + 1) -
                         std::max(alphabet.starts[run], codes.first);
    count += size * rule_->endings(dfa.move(state_, alphabet.classes[run]));
  }
  return count;
}

TextMatcher::Outlook TextMatcher::outlook() const {
  const int lacking = std::max(0, rule_->length().lowest - count_);
  const int ample = rule_->ample_room() + TextRule::kHorizon;
  const int room = std::min(rule_->length().highest - count_, ample);
  return {rule_, lacking == 0 && room == ample ? rule_->kin(state_) : state_, lacking, room};
}

bool ChoiceMatcher::push(char byte) {
  const auto next_byte = [&](const std::string& choice) {
    return choice.size() > length_ ? static_cast<uint8_t>(choice[length_]) : -1;
  };
  const int wanted = static_cast<uint8_t>(byte);
  first_ = std::ranges::lower_bound(first_, end_, wanted, {}, next_byte);
  end_ = std::ranges::upper_bound(first_, end_, wanted, {}, next_byte);
  ++length_;
  return first_ != end_;
}

bool ChoiceMatcher::push(std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](char byte) { return push(byte); });
}

}  // namespace lockstep
