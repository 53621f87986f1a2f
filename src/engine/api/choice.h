#pragma once

#include "engine/api/stop_strings.h"
#include "engine/api/stream_state.h"
#include "engine/scheduler/sequence.h"
#include "text/chat/reply_parser.h"
#include "text/tokenizer/detokenizer.h"

namespace lockstep {

// A sequence whose tokens become text in a request's stream.
class Choice final : public Sequence {
 public:
  // What the choices of one request start from.
  struct Setup {
    const ModelInfo& model;
    const Tokenizer& tokenizer;
    std::shared_ptr<Stream::State> stream;
    std::shared_ptr<const Sampling> sampling;  // with a seed
    StopStrings stops;
    std::optional<ReplyParser> parser;  // for a conversation
  };

  Choice(const Setup& setup, int index);

  bool cancelled() const override { return stream_->cancelled; }
  Finish add(const Token& token) override;
  void add_prompt_score(const Token& token) override { output_.prompt_tokens.push_back(token); }
  void deliver() override;

 private:
  void show(Reply part);

  const int index_;
  const std::shared_ptr<Stream::State> stream_;
  Detokenizer detokenizer_;
  std::optional<ReplyParser> parser_;
  StopStrings stops_;
  Output output_;
};

}  // namespace lockstep
