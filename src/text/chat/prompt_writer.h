#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// Thrown when a prompt is given up, because it has at least so many tokens.
struct TooManyTokens {
  size_t fewest;
};

// Collects a prompt's tokens. Each whole stretch between two control tokens is encoded at once,
// as plain text, so nothing that was written as text can become a control token.
class PromptWriter {
 public:
  // Does no more work once it is sure that there will be more than `most_tokens`.
  PromptWriter(const Tokenizer& tokenizer, size_t most_tokens)
      : tokenizer_(tokenizer), most_tokens_(most_tokens) {}

  PromptWriter& text(std::string_view plain);
  // The same, with a blank line between it and any text since the last control token.
  PromptWriter& paragraph(std::string_view plain);
  // Throws if the tokenizer lacks the token.
  PromptWriter& control(std::string_view name);
  // For the template's own texts, in which the names of control tokens stand for those tokens.
  PromptWriter& markup(std::string_view trusted);

  std::vector<int32_t> finish();

 private:
  void end_stretch();

  const Tokenizer& tokenizer_;
  const size_t most_tokens_;
  std::string stretch_;
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep
