#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

// Changes JSON so that it stays valid, and a parser's rules are reached instead of its syntax
// errors. It works on the text, so the JSON may be part of an input.
class JsonMutator {
 public:
  // A member of an object, or an item of an array.
  struct Piece {
    std::string_view key;  // With its quotes and its colon. Empty for an item.
    std::string_view value;
  };

  // New pieces come from the seeds, which must outlive the mutator.
  explicit JsonMutator(const std::vector<std::string>& seeds);

  // Empty if the input has no piece.
  std::string mutate(std::string_view input, unsigned seed) const;

 private:
  std::vector<Piece> donors_;
};

}  // namespace lockstep::fuzz
