#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace lockstep {

// Collects a prompt's tokens. Each whole stretch between two control tokens is encoded at once,
// as plain text, so nothing that was written as text can become a control token.
class PromptWriter {
 public:
  explicit PromptWriter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  PromptWriter& text(std::string_view plain);
  // Throws if the tokenizer lacks the token.
  PromptWriter& control(std::string_view name);
  // For the template's own texts, in which the names of control tokens stand for those tokens.
  PromptWriter& markup(std::string_view trusted);

  std::vector<int32_t> finish();

 private:
  void end_stretch();

  const Tokenizer& tokenizer_;
  std::string stretch_;
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep
