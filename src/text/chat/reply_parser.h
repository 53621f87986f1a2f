#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/conversation.h"
#include "text/chat/dsml_reader.h"
#include "text/chat/prompt_format.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

enum class ReplyEnd { kComplete, kCutOff };

// Splits sampled tokens into reasoning, content and tool calls; docs/prompts.md has the rules.
// The parts that it returns add up to the reply, and none is ever revised: text that may be markup
// is held until that is known, and a call until it has closed. The tokenizer must outlive it.
class ReplyParser {
 public:
  // Without `several_calls`, only the first of the recovered calls counts. A proper block is held
  // to one call by ReplyConstraint.
  ReplyParser(const Tokenizer& tokenizer, ChatFormat format, ReplyStart start,
              const std::vector<Tool>& tools, bool several_calls = true);

  // EOS adds no text.
  Reply push(int32_t token);
  // Gives what was still held. Call it once, last; kCutOff says that a limit ended the reply.
  Reply finish(ReplyEnd end);
  // What has been written of the calls since the last time. Recovered calls come in one part each.
  std::vector<CallPart> take_call_parts();

  bool in_reasoning() const { return in_reasoning_; }
  // The tokens before `</think>`.
  int64_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  enum class Mode {
    kText,
    kOpening,    // In a tag that stands where a block of calls belongs.
    kBlock,      // In a proper block, whose calls count as they close.
    kTentative,  // In other markup, whose calls count only if the reply ends with it.
  };

  void read(std::string_view text);
  void read_text(char byte);
  void read_markup(char byte);
  void end_reasoning();
  bool has_recovered_calls() const;
  void release_as_text(size_t length);
  void abandon_markup(size_t still_held = 0);

  Detokenizer detokenizer_;
  std::optional<int32_t> eos_token_;
  std::optional<int32_t> end_think_token_;
  std::optional<int32_t> dsml_token_;
  DsmlReader reader_;
  bool several_calls_;

  bool in_reasoning_;
  int64_t reasoning_tokens_ = 0;
  bool has_content_ = false;

  Mode mode_ = Mode::kText;
  std::string held_;
  bool held_is_reasoning_;  // Tentative calls can be held past the end of the reasoning.
  std::vector<ToolCall> tentative_calls_;
  Reply ready_;
  std::vector<CallPart> call_parts_;
  bool in_call_ = false;  // of a proper block
};

}  // namespace lockstep
