#include "engine/api/choice.h"

#include <utility>

namespace lockstep {

Choice::Choice(const Setup& setup, int index)
    : Sequence(setup.stream->prompt, setup.sampling, noise_key(*setup.sampling->seed, index),
               setup.model.eos_token, setup.model.max_model_len),
      index_(index),
      stream_(setup.stream),
      detokenizer_(setup.tokenizer),
      parser_(setup.parser),
      stops_(setup.stops) {
  // The first choice scores the prompt for all.
  if (index > 0) first_scored = length;
}

Finish Choice::add(const Token& token) {
  Token& listed = output_.tokens.emplace_back(token);
  if (is_end_token(token.id)) return Finish::kEnd;
  if (parser_) {
    show(parser_->push(token.id));
    listed.reasoning = parser_->reasoning_tokens() > usage.reasoning_tokens;
    usage.reasoning_tokens = static_cast<int>(parser_->reasoning_tokens());
  } else {
    show({.content = detokenizer_.push(token.id)});
  }
  return stops_.found() != nullptr ? Finish::kStopString : Finish::kNone;
}

void Choice::show(Reply part) {
  part.content = stops_.push(part.content, usage.completion_tokens >= sampling->min_tokens);
  if (stops_.found() != nullptr) {
    part.tool_calls.clear();
  } else if (parser_) {
    for (CallPart& next : parser_->take_call_parts()) output_.call_parts.push_back(std::move(next));
  }
  output_.reply += part;
}

void Choice::deliver() {
  if (finish == Finish::kNone && output_.tokens.empty()) return;
  if (finish != Finish::kNone) {
    show(parser_ ? parser_->finish(finish == Finish::kEnd ? ReplyEnd::kComplete : ReplyEnd::kCutOff)
                 : Reply{.content = detokenizer_.finish()});
    output_.reply.content += stops_.finish();
    // Text that was held to the end can complete a stop string too.
    if (stops_.found() != nullptr && finish != Finish::kError && finish != Finish::kCancelled) {
      finish = Finish::kStopString;
      detail = *stops_.found();
      if (sampling->include_stop_string) output_.reply.content += detail;
    }
  }
  output_.choice = index_;
  output_.usage = usage;
  output_.finish = finish;
  output_.detail = detail;
  stream_->push(std::exchange(output_, {}));
}

}  // namespace lockstep
