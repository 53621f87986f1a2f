#include "engine/api/stop_strings.h"

#include <algorithm>
#include <utility>

namespace lockstep {

int StopStrings::Pattern::advance(int matched, char byte) const {
  if (matched == std::ssize(text)) matched = fallback[matched];
  while (matched > 0 && text[matched] != byte) matched = fallback[matched];
  return text[matched] == byte ? matched + 1 : 0;
}

StopStrings::StopStrings(const std::vector<std::string>& stops) {
  std::vector<Pattern> patterns;
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Pattern& pattern = patterns.emplace_back(Pattern{stop, {0, 0}});
    for (size_t i = 1; i < stop.size(); ++i)
      pattern.fallback.push_back(pattern.advance(pattern.fallback[i], stop[i]));
  }
  matched_.resize(patterns.size());
  patterns_ = std::make_shared<const std::vector<Pattern>>(std::move(patterns));
}

std::string StopStrings::push(std::string_view text, bool armed) {
  if (found_ != nullptr) return {};
  for (const char byte : text) {
    held_ += byte;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Pattern& pattern = (*patterns_)[i];
      matched_[i] = pattern.advance(matched_[i], byte);
      const bool longest = found_ == nullptr || pattern.text.size() > found_->size();
      if (armed && longest && matched_[i] == std::ssize(pattern.text)) found_ = &pattern.text;
    }
    if (found_ != nullptr) {
      held_.resize(held_.size() - found_->size());
      return finish();
    }
  }
  const size_t keep = matched_.empty() ? 0 : *std::max_element(matched_.begin(), matched_.end());
  std::string shown = held_.substr(0, held_.size() - keep);
  held_.erase(0, shown.size());
  return shown;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace lockstep
