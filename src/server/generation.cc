#include "server/generation.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/prompt_size.h"

namespace lockstep {

namespace {

// An error names the request's own field, and in a batch the prompt.
Stream submit_part(Engine& engine, const Job& job, Request request, size_t index) try {
  if (request.conversation) check_text_size(*request.conversation, engine);
  return engine.submit(std::move(request));
} catch (const RequestError& error) {
  if (error.field == "prompt" && job.requests.size() > 1) {
    throw blame_field(error, fmt::format("prompt[{}]", index));
  }
  const auto name = job.field_names.find(error.field);
  if (name != job.field_names.end()) throw blame_field(error, name->second);
  throw;
}

}  // namespace

Generation::Generation(Engine& engine, Job& job)
    : whole_calls_(job.whole_calls), hides_reasoning_(job.hides_reasoning) {
  const auto party = std::make_shared<Party>();
  for (const Request& request : job.requests) party->choices += request.sampling.n;
  for (Request& request : job.requests) {
    request.party = party;
    const int count = request.sampling.n;
    parts_.push_back({submit_part(engine, job, std::move(request), parts_.size()), unfinished_});
    total_.prompt_tokens += static_cast<int>(parts_.back().stream.prompt().size());
    unfinished_ += count;
  }
  usage_.resize(unfinished_);
}

std::optional<Output> Generation::next(std::chrono::milliseconds timeout) {
  while (current_ + 1 < parts_.size() && parts_[current_].stream.done()) ++current_;
  Part& part = parts_[current_];
  std::optional<Output> output = part.stream.next(timeout);
  if (output) {
    const bool counts_prompt = output->choice == 0;
    output->choice += part.first_choice;
    account(*output, counts_prompt);
    if (whole_calls_) output->call_parts.clear();
    if (hides_reasoning_) output->reply.reasoning.clear();
  }
  return output;
}

void Generation::cancel() {
  for (Part& part : parts_) part.stream.cancel();
  while (!done()) next(std::chrono::seconds(1));
}

void Generation::account(const Output& output, bool counts_prompt) {
  const Usage& now = output.usage;
  const Usage before = std::exchange(usage_[output.choice], now);
  if (counts_prompt) {
    total_.cached_tokens += now.cached_tokens - before.cached_tokens;
    total_.matched_tokens += now.matched_tokens - before.matched_tokens;
  }
  total_.completion_tokens += now.completion_tokens - before.completion_tokens;
  total_.reasoning_tokens += now.reasoning_tokens - before.reasoning_tokens;
  total_.accepted_drafts += now.accepted_drafts - before.accepted_drafts;
  total_.rejected_drafts += now.rejected_drafts - before.rejected_drafts;
  if (total_.start_seconds == 0) total_.start_seconds = now.start_seconds;
  if (total_.first_token_seconds == 0) total_.first_token_seconds = now.first_token_seconds;
  total_.total_seconds = std::max(total_.total_seconds, now.total_seconds);
  if (output.finish != Finish::kNone) {
    finish_ = output.finish;
    --unfinished_;
  }
}

}  // namespace lockstep
