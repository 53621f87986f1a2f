#include "server/reply_memory.h"

#include <algorithm>

namespace lockstep {
namespace {

// A token's place in its sequence, which doubles, and its share of the pages' books.
constexpr uint64_t kSequenceBytesPerToken = 12;

}  // namespace

ReplyMemory::ReplyMemory(const Engine& engine, const Job& job, Account& account)
    : engine_(engine),
      json_(engine, *job.writer),
      keeps_outputs_(!job.stream || job.writer->habits().keeps_stream),
      keeps_json_(keeps_outputs_ && !job.writer->habits().writes_by_choice),
      stream_(job.stream),
      at_start_(account, "for its reply; ask for fewer choices, tokens or log-probabilities"),
      growth_(account,
              "for its reply; ask for fewer choices, tokens or log-probabilities, read a stream "
              "as it comes",
              Claim::Work::kRunning) {}

void ReplyMemory::expect(const Sampling& sampling, uint64_t prompt_length) {
  const uint64_t choices = sampling.n;
  choice_json_.resize(choice_json_.size() + choices);
  scored_ = sampling.logprobs.has_value();
  prompt_json_ = std::max(prompt_json_, json_.expected(prompt_length, sampling.prompt_logprobs));
  if (sampling.prompt_logprobs) {
    prompt_scores_ += token_bytes(prompt_length, *sampling.prompt_logprobs);
    if (stream_) repeats_ = choices;  // All may be waiting for the first one's scores.
  }
  if (keeps_outputs_) {
    const uint64_t context = engine_.info().max_model_len;
    const uint64_t sure = std::min<uint64_t>(
        context - std::min(context, prompt_length),
        sampling.ignore_eos ? sampling.max_tokens.value_or(INT32_MAX) : sampling.min_tokens);
    sure_outputs_ += choices * (token_bytes(sure, sampling.logprobs.value_or(0)) +
                                sure * kSequenceBytesPerToken);
    const uint64_t json = json_.expected(sure, sampling.logprobs);
    sure_json_ = keeps_json_ ? sure_json_ + choices * json : std::max(sure_json_, json);
  }
}

void ReplyMemory::reserve() {
  foreseen_ = prompt_scores_ + repeats_ * prompt_json_ + sure_outputs_ + sure_json_;
  at_start_.resize(foreseen_);
}

void ReplyMemory::arrived(const Output& output) {
  outputs_ += sizeof output + output_bytes(output) + output.tokens.size() * kSequenceBytesPerToken;
  prompt_json_ = std::max(prompt_json_, json_.of(output.prompt_tokens, true));
  const uint64_t json = json_.of(output.tokens, scored_);
  if (keeps_json_) {
    outputs_json_ += json;
  } else {
    outputs_json_ =
        std::max(outputs_json_, keeps_outputs_ ? choice_json_[output.choice] += json : json);
  }
  update();
}

void ReplyMemory::left(const Output& output) {
  outputs_ -= sizeof output + (keeps_outputs_ ? 0 : output_bytes(output));
  update();
}

void ReplyMemory::update() {
  growth_.resize(prompt_scores_ + repeats_ * prompt_json_ + std::max(sure_outputs_, outputs_) +
                 std::max(sure_json_, outputs_json_) - foreseen_);
}

}  // namespace lockstep
