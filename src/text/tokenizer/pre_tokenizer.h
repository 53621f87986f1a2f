#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Cuts text into the words within which tokens merge. Threads may share one.
class PreTokenizer {
 public:
  // Each pattern cuts the pieces that the one before left, keeping both matches and gaps.
  // Throws an Error that says what is wrong with the pattern.
  void add_pattern(std::string_view regex);

  // `text` is valid UTF-8, and the words point into it.
  std::vector<std::string_view> split(std::string_view text) const;

 private:
  class Pattern;

  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace lockstep
