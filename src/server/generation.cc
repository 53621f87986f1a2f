#include "server/generation.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/api/request_size.h"
#include "server/prompt_size.h"

namespace lockstep {

namespace {

// An error names the request's own field, and in a batch the prompt.
Stream submit_part(Engine& engine, const Job& job, Request request, size_t index,
                   Account& account) try {
  Claim tokenizing(account, "to be tokenized; send less");
  if (request.conversation) {
    check_text_size(*request.conversation, engine);
    const uint64_t size = text_size(*request.conversation);
    tokenizing.resize(tokenizing_bytes(size, size));
  }
  return engine.submit(std::move(request));
} catch (const RequestError& error) {
  if (error.field == "prompt" && job.requests.size() > 1) {
    throw blame_field(error, fmt::format("prompt[{}]", index));
  }
  const auto name = job.field_names.find(error.field);
  if (name != job.field_names.end()) throw blame_field(error, name->second);
  throw;
}

// A conversation has no tokens yet. Tokenizing it twice pays only if each token is to be scored.
uint64_t prompt_length(const Request& request, const Engine& engine, Account& account) {
  uint64_t length = request.prompt.size();
  if (request.conversation) {
    const uint64_t size = text_size(*request.conversation);
    length = size / 3;
    if (request.sampling.prompt_logprobs) {
      Claim tokenizing(account, "to be tokenized; send less");
      tokenizing.resize(tokenizing_bytes(size, size));
      length = engine.tokenize(*request.conversation).size();
    }
  }
  return std::min<uint64_t>(length, engine.info().max_model_len);
}

}  // namespace

Generation::Generation(Engine& engine, Job& job, HttpExchange& exchange)
    : in_engine_(exchange.account(),
                 "for its prompts and constraints; send fewer or simpler ones, lower n"),
      memory_(engine, job, exchange.account()),
      whole_calls_(job.whole_calls),
      hides_reasoning_(job.hides_reasoning) {
  Account& account = exchange.account();
  const auto party = std::make_shared<Party>();
  uint64_t foreseen = 0;
  for (const Request& request : job.requests) {
    party->choices += request.sampling.n;
    const uint64_t length = prompt_length(request, engine, account);
    memory_.expect(request.sampling, length);
    foreseen += choices_bytes(request.sampling, length);
  }
  memory_.reserve();
  // So that a batch is not refused when half of it is running.
  in_engine_.resize(foreseen);
  uint64_t reserved = 0;

  for (Request& request : job.requests) {
    // Each may have a constraint to compile.
    if (exchange.out_of_time()) throw stopping_error();
    request.party = party;
    const int choices = request.sampling.n;
    const auto uncollected = std::make_shared<std::atomic<int>>(0);
    request.on_output = [uncollected, wake = exchange.waker()] {
      ++*uncollected;
      wake();
    };
    request.reserve = [&](uint64_t bytes) {
      in_engine_.resize(std::max(foreseen, reserved += bytes));
    };
    parts_.push_back({submit_part(engine, job, std::move(request), parts_.size(), account),
                      uncollected, unfinished_, choices});
    total_.prompt_tokens += static_cast<int>(parts_.back().stream.prompt().size());
    unfinished_ += choices;
  }
  usage_.resize(unfinished_);
}

// Null if there is none.
const Output* Generation::collect_one(Part& part) {
  if (*part.uncollected == 0) return nullptr;
  --*part.uncollected;
  Output& output = part.outputs.emplace_back(part.stream.next().value_or(Output{}));
  output.choice += part.first_choice;
  return &output;
}

void Generation::collect() {
  for (Part& part : parts_) {
    while (const Output* output = collect_one(part)) memory_.arrived(*output);
  }
}

Output Generation::take(Part& part) {
  Output output = std::move(part.outputs.front());
  part.outputs.pop_front();
  if (output.finish != Finish::kNone) --part.unfinished;
  count(output, output.choice == part.first_choice);
  return output;
}

std::optional<Output> Generation::next() {
  while (current_ + 1 < parts_.size() && parts_[current_].unfinished == 0) ++current_;
  if (parts_[current_].outputs.empty()) return std::nullopt;
  Output output = take(parts_[current_]);
  memory_.left(output);
  if (whole_calls_) output.call_parts.clear();
  if (hides_reasoning_) output.reply.reasoning.clear();
  return output;
}

void Generation::cancel() {
  for (Part& part : parts_) {
    part.stream.cancel();
    while (!part.outputs.empty() || collect_one(part) != nullptr) take(part);
  }
}

void Generation::count(const Output& output, bool counts_prompt) {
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
