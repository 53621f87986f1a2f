#include "server/openai/token_scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "server/fields.h"
#include "text/control_tokens.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

JsonText describe_candidate(const Candidate& token, const Engine& engine) {
  JsonText bytes = json_array();
  for (const unsigned char byte : engine.token_bytes(token.id)) bytes.push(byte);
  return json_object(
      {{"token", token_text(token.id, engine)}, {"logprob", token.logprob}, {"bytes", bytes}});
}

}  // namespace

std::string token_text(int32_t token, const Engine& engine) {
  const std::string_view bytes = engine.token_bytes(token);
  if (find_invalid_utf8(bytes) == std::string_view::npos) return std::string(bytes);
  std::string escaped = "bytes:";
  for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
  return escaped;
}

JsonText describe_score(const Token& token, const Engine& engine) {
  JsonText top = json_array();
  for (const Candidate& other : token.top) top.push(describe_candidate(other, engine));
  return describe_candidate({token.id, token.logprob}, engine).add("top_logprobs", top);
}

std::optional<int> read_prompt_logprobs(const JsonField& request) {
  const std::optional<int> top = read_integer(request["prompt_logprobs"], 0, kMaxTopLogprobs);
  if (top && request["stream"].boolean_or(false)) {
    request["prompt_logprobs"].refuse("cannot be streamed; set `stream` to false");
  }
  return top;
}

JsonText describe_prompt_scores(std::span<const Token> tokens, int top, const Engine& engine) {
  JsonText list = json_array({nullptr});
  for (const Token& token : tokens) {
    JsonText scores = json_object();
    const auto add = [&](const Candidate& candidate, const JsonText& rank) {
      scores.add(std::to_string(candidate.id),
                 json_object({{"logprob", candidate.logprob},
                              {"rank", rank},
                              {"decoded_token", token_text(candidate.id, engine)}}));
    };
    const auto own = std::ranges::find(token.top, token.id, &Candidate::id);
    add({token.id, token.logprob},
        own == token.top.end() ? JsonText() : JsonText(own - token.top.begin() + 1));
    for (int i = 0; i < top && i < std::ssize(token.top); ++i) {
      if (token.top[i].id != token.id) add(token.top[i], i + 1);
    }
    list.push(scores);
  }
  return list;
}

void TextScores::add(std::span<const Token> tokens) {
  for (const Token& token : tokens) {
    if (token.reasoning || token.id == engine_.info().eos_token) continue;
    const bool is_first = !std::exchange(in_answer_, true);
    if (!is_first || engine_.token_bytes(token.id) != kEndThinkToken) waiting_.push_back(token);
  }
}

std::vector<JsonText> TextScores::take(size_t bytes) {
  std::vector<JsonText> scores;
  for (text_bytes_ += bytes; token_bytes_ < text_bytes_ && !waiting_.empty();
       waiting_.pop_front()) {
    token_bytes_ += engine_.token_bytes(waiting_.front().id).size();
    scores.push_back(describe_score(waiting_.front(), engine_));
  }
  return scores;
}

}  // namespace lockstep
