#include "engine/api/request_checks.h"

#include <climits>

#include "base/error.h"
#include "engine/api/overflow.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse(const std::string& field, const std::string& problem) {
  throw RequestError(RequestError::Kind::kInvalid, field, field + " " + problem);
}

template <typename T>
void check_between(const std::string& field, T value, std::type_identity_t<T> least,
                   std::type_identity_t<T> most) {
  if (!(value >= least && value <= most)) {
    refuse(field, fmt::format("is {}. Choose from {} to {}.", value, least, most));
  }
}

}  // namespace

void check_token_ids(std::span<const int32_t> tokens, int vocab_size, const std::string& field) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocab_size) continue;
    refuse(field,
           fmt::format("holds the token id {} at index {}, which is out of range. This model's "
                       "ids run from 0 to {}; use its own tokenizer.",
                       tokens[i], i, vocab_size - 1));
  }
}

void check_sampling(const Sampling& sampling, int vocab_size) {
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_token_ids({&token, 1}, vocab_size, "logit_bias");
    check_between("logit_bias", bias, -100, 100);
  }
  check_between("repetition_penalty", sampling.repetition_penalty, 0.01F, 100);
  check_between("presence_penalty", sampling.presence_penalty, -2, 2);
  check_between("frequency_penalty", sampling.frequency_penalty, -2, 2);
  check_between("temperature", sampling.temperature, 0, 100);
  check_between("min_p", sampling.min_p, 0, 1);
  check_between("top_k", sampling.top_k, 0, INT_MAX);
  check_between("top_p", sampling.top_p, 0, 1);
  check_between("n", sampling.n, 1, kMaxChoices);
  check_between("max_tokens", sampling.max_tokens.value_or(0), 0, INT_MAX);
  check_between("min_tokens", sampling.min_tokens, 0, sampling.max_tokens.value_or(INT_MAX));
  check_between("logprobs", sampling.logprobs.value_or(0), 0, kMaxTopLogprobs);
  check_between("prompt_logprobs", sampling.prompt_logprobs.value_or(0), 0, kMaxTopLogprobs);
  check_between("thinking_token_budget", sampling.thinking_token_budget.value_or(0), 0, INT_MAX);

  if (std::ssize(sampling.stop_token_ids) > vocab_size) {
    refuse("stop_token_ids", "is longer than the vocabulary. List each id once.");
  }
  check_token_ids(sampling.stop_token_ids, vocab_size, "stop_token_ids");
  if (std::ssize(sampling.stop) > kMaxStopStrings) {
    refuse("stop", fmt::format("holds {} strings. Send at most {}.", sampling.stop.size(),
                               kMaxStopStrings));
  }
  for (const std::string& stop : sampling.stop) {
    if (std::ssize(stop) > kMaxStopStringBytes || find_invalid_utf8(stop) != std::string::npos) {
      refuse("stop",
             fmt::format("strings must be valid UTF-8 of at most {} bytes.", kMaxStopStringBytes));
    }
  }
}

void check_prompt(std::span<const int32_t> prompt, bool needs_room, int vocab_size,
                  int max_model_len) {
  if (prompt.empty()) refuse("prompt", "is empty. Give at least one token.");
  if (std::ssize(prompt) + (needs_room ? 1 : 0) > max_model_len) {
    throw ContextOverflow(prompt.size(), max_model_len,
                          needs_room ? ", which leaves no room for a reply" : "");
  }
  check_token_ids(prompt, vocab_size, "prompt");
}

}  // namespace lockstep
