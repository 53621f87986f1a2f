#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/conversation.h"

namespace lockstep {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxTopLogprobs = 100;
inline constexpr int kMaxStopStrings = 256;
inline constexpr int kMaxStopStringBytes = 4096;

// The settings apply in this order: bias, penalties, temperature, min-p, top-k, top-p.
struct Sampling {
  std::map<int32_t, float> logit_bias{};  // -100 to 100
  float repetition_penalty = 1;           // 0.01 to 100; on tokens of the prompt and the reply
  float presence_penalty = 0;             // this and the next: -2 to 2; on tokens of the reply
  float frequency_penalty = 0;
  float temperature = 1;  // 0 to 100; 0 is greedy
  float min_p = 0;        // 0 to 1
  int top_k = 0;          // 0 is off
  float top_p = 1;        // 0 to 1
  // With a seed, choice i is the same however the work is arranged.
  std::optional<uint64_t> seed{};

  int n = 1;                        // choices
  std::optional<int> max_tokens{};  // from 0; the room left in the context caps it
  int min_tokens = 0;               // nothing stops the reply sooner, but max_tokens
  bool ignore_eos = false;
  std::vector<int32_t> stop_token_ids{};
  std::vector<std::string> stop{};  // looked for in the content, and cut from it

  // How many of the best alternatives to report with each token's log-probability. The values are
  // the model's own, before any setting above. Scoring the prompt bypasses the prefix cache.
  std::optional<int> logprobs{};
  std::optional<int> prompt_logprobs{};

  std::optional<int> thinking_token_budget{};  // from 0; the reasoning is closed after so many
  bool include_stop_string = false;            // keeps the one that matched in the content
};

// What the content of a reply must be, after any thinking. It adds nothing to the prompt, and takes
// the place of a conversation's response schema, which must then be empty. What cannot be enforced
// is refused with a RequestError whose field is "constraint".
struct OutputConstraint {
// GCC takes a scoped enumerator for a shadow of the constant kJsonObject.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
  enum class Kind { kJsonObject, kJsonSchema, kRegex, kChoice };
#pragma GCC diagnostic pop

  Kind kind = Kind::kJsonObject;
  std::string text{};                  // The schema, or a pattern for the whole content.
  std::vector<std::string> choices{};  // The content is one of these.
};

// Requests that belong together, as the prompts of a batch do. They take turns with others as one.
struct Party {
  int64_t choices = 0;  // of all its requests; they are refused if the queue could never hold them
};

struct Request {
  // Tokens to continue, or a conversation to reply to.
  std::vector<int32_t> prompt{};
  std::optional<Conversation> conversation{};
  Sampling sampling{};

  // Called on the engine's thread whenever the stream has gained output. It must not block. If it
  // throws, the request is cancelled.
  std::function<void()> on_output{};

  std::optional<OutputConstraint> constraint{};
  // Requests share cached prefixes only if their salts are equal.
  std::string cache_salt{};

  // Called within submit(), with about how many more bytes the request is going to hold, outputs
  // apart. To refuse them, throw something that is no Error; submit() passes it on.
  std::function<void(uint64_t bytes)> reserve{};
  // Null makes the request a party of its own.
  std::shared_ptr<const Party> party{};
};

struct Candidate {
  int32_t id = 0;
  float logprob = 0;

  bool operator==(const Candidate&) const = default;
};

struct Token {
  int32_t id = 0;
  float logprob = 0;             // only if asked for
  std::vector<Candidate> top{};  // best first
  bool reasoning = false;        // whether it lies in a reply's reasoning

  bool operator==(const Token&) const = default;
};

enum class Finish {
  kNone,
  kEnd,  // EOS or a stop token, which is the last of `tokens` and adds no text
  kStopString,
  kLength,
  kCancelled,
  kError,
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;   // of the prompt, not computed again
  int matched_tokens = 0;  // of the prompt, seen before; more than cached_tokens after an eviction
  int completion_tokens = 0;
  int reasoning_tokens = 0;
  int accepted_drafts = 0;
  int rejected_drafts = 0;
  // Each counts from submission.
  double start_seconds = 0;
  double first_token_seconds = 0;
  double total_seconds = 0;
};

// The next part of one choice. No part is ever revised.
struct Output {
  int choice = 0;
  std::vector<Token> tokens{};
  // Whole characters. Text that may be a stop string or markup comes later than its tokens. A
  // continuation of raw tokens is all content, with control tokens spelled by name.
  Reply reply{};
  // In choice 0's first output, if asked for: every prompt token but the first.
  std::vector<Token> prompt_tokens{};
  Usage usage{};  // so far

  Finish finish = Finish::kNone;  // set in the choice's last output
  std::string detail{};           // the stop string, or the error's message

  // The calls as they are written. Each comes once more in `reply`, when it is whole.
  std::vector<CallPart> call_parts{};
};

}  // namespace lockstep
