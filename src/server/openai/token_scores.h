#pragma once

// Tokens and their log-probabilities, as OpenAI's protocols list them.

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/engine.h"
#include "server/json_text.h"
#include "text/json_field.h"

namespace lockstep {

// A token's bytes, or their escapes if they are no whole characters.
std::string token_text(int32_t token, const Engine& engine);
// With its bytes and its alternatives.
JsonText describe_score(const Token& token, const Engine& engine);

// vLLM's `prompt_logprobs`: how many alternatives to list, if the request has the field.
std::optional<int> read_prompt_logprobs(const JsonField& request);
// `tokens` are those of a prompt but the first.
JsonText describe_prompt_scores(std::span<const Token> tokens, int top, const Engine& engine);

// Pairs an answer's text with its tokens, which can arrive sooner. Reasoning, the markup of calls
// and EOS are no part of that text.
class TextScores {
 public:
  explicit TextScores(const Engine& engine) : engine_(engine) {}

  void add(std::span<const Token> tokens);
  // Describes the tokens that start within the next `bytes` of the text.
  std::vector<JsonText> take(size_t bytes);

 private:
  const Engine& engine_;
  std::deque<Token> waiting_;
  bool in_answer_ = false;
  size_t text_bytes_ = 0;
  size_t token_bytes_ = 0;
};

}  // namespace lockstep
