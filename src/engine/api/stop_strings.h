#pragma once

#include <memory>
#include <string>
#include <vector>

namespace lockstep {

// Cuts a stream of text at the first stop string to be completed. Text that may be the start of one
// is held back. A copy shares the search tables.
class StopStrings {
 public:
  explicit StopStrings(const std::vector<std::string>& stops);

  // The text that can be shown now. While not `armed`, a stop string passes as text.
  std::string push(std::string_view text, bool armed = true);
  // What was still held.
  std::string finish();

  // Null until one is found; after that all text is dropped.
  const std::string* found() const { return found_; }

 private:
  struct Pattern {
    std::string text;
    std::vector<int> fallback;  // Knuth, Morris and Pratt's table

    int advance(int matched, char byte) const;
  };

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  std::vector<int> matched_;
  std::string held_;
  const std::string* found_ = nullptr;
};

}  // namespace lockstep
