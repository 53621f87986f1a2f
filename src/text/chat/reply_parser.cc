#include "text/chat/reply_parser.h"

#include <utility>

#include "text/control_tokens.h"

namespace lockstep {
namespace {

// The length of the end of `text` that could lead up to a DSML token.
size_t lead_in_length(std::string_view text) {
  for (const std::string_view lead_in : {"\n\n<", "\n\n", "\n<", "\n", "<"}) {
    if (text.ends_with(lead_in)) return lead_in.size();
  }
  return 0;
}

}  // namespace

ReplyParser::ReplyParser(const Tokenizer& tokenizer, ChatFormat format, ReplyStart start,
                         const std::vector<Tool>& tools, bool several_calls)
    : detokenizer_(tokenizer),
      eos_token_(tokenizer.find(kEosToken)),
      end_think_token_(tokenizer.find(kEndThinkToken)),
      dsml_token_(tokenizer.find(kDsmlToken)),
      reader_(format, tools),
      several_calls_(several_calls),
      in_reasoning_(start == ReplyStart::kReasoning),
      mode_(start == ReplyStart::kToolCalls ? Mode::kBlock : Mode::kText),
      held_is_reasoning_(in_reasoning_) {}

Reply ReplyParser::push(int32_t token) {
  if (token == eos_token_) return {};
  if (token == end_think_token_ && in_reasoning_) {
    end_reasoning();
  } else {
    if (in_reasoning_) ++reasoning_tokens_;
    // The reply goes on, so calls that ended the reasoning were only a draft.
    if (held_is_reasoning_ && !in_reasoning_) {
      abandon_markup();
      held_is_reasoning_ = false;
    }
    read(token == dsml_token_ ? detokenizer_.finish() + kDsmlMark : detokenizer_.push(token));
  }
  return std::exchange(ready_, {});
}

Reply ReplyParser::finish(ReplyEnd end) {
  read(detokenizer_.finish());
  if (end == ReplyEnd::kComplete && has_recovered_calls()) {
    if (!several_calls_) tentative_calls_.resize(1);
    ready_.tool_calls = std::move(tentative_calls_);
    for (const ToolCall& call : ready_.tool_calls) {
      call_parts_.push_back({call.name, call.arguments, true});
    }
    held_.clear();
  }
  // Neither the start of a call that was cut off nor the space after the last call is content.
  const bool in_block = mode_ == Mode::kOpening || mode_ == Mode::kBlock;
  if (in_block && (end == ReplyEnd::kCutOff || reader_.between_calls())) held_.clear();
  abandon_markup();
  return std::exchange(ready_, {});
}

std::vector<CallPart> ReplyParser::take_call_parts() {
  if (in_call_) {
    std::string more = reader_.take_arguments();
    if (!more.empty()) call_parts_.push_back({.arguments = std::move(more)});
  }
  return std::exchange(call_parts_, {});
}

void ReplyParser::read(std::string_view text) {
  for (const char byte : text) {
    if (mode_ == Mode::kText) {
      read_text(byte);
    } else {
      read_markup(byte);
    }
  }
}

void ReplyParser::read_text(char byte) {
  const bool opens_tag = byte == kDsmlMark && held_.ends_with('<');
  held_ += byte;
  if (opens_tag && reader_.has_tools()) {
    const bool in_place = !in_reasoning_ && (held_.starts_with("\n\n") || !has_content_);
    mode_ = in_place ? Mode::kOpening : Mode::kTentative;
    for (const char held : held_) reader_.push(held);
  } else {
    release_as_text(held_.size() - (reader_.has_tools() ? lead_in_length(held_) : 0));
  }
}

void ReplyParser::read_markup(char byte) {
  using Event = DsmlReader::Event;
  const Event event = reader_.push(byte);
  if (event == Event::kMismatch) {
    // What failed may end in the start of a proper block.
    abandon_markup(lead_in_length(held_));
    read_text(byte);
    return;
  }
  held_ += byte;
  if (mode_ == Mode::kOpening && reader_.between_tags()) {
    mode_ = event == Event::kBlockStart ? Mode::kBlock : Mode::kTentative;
  }
  if (event == Event::kCall) {
    (mode_ == Mode::kBlock ? ready_.tool_calls : tentative_calls_).push_back(reader_.call());
  }
  if (mode_ == Mode::kBlock && (event == Event::kCallStart || event == Event::kCall)) {
    in_call_ = event == Event::kCallStart;
    call_parts_.push_back(
        {in_call_ ? reader_.call().name : "", reader_.take_arguments(), !in_call_});
  }
  if (mode_ == Mode::kBlock && (event == Event::kCall || event == Event::kBlockEnd)) held_.clear();
}

void ReplyParser::end_reasoning() {
  read(detokenizer_.finish());
  in_reasoning_ = false;
  if (has_recovered_calls()) return;
  abandon_markup();
  held_is_reasoning_ = false;
}

bool ReplyParser::has_recovered_calls() const {
  return !tentative_calls_.empty() && reader_.between_calls();
}

void ReplyParser::release_as_text(size_t length) {
  if (length == 0) return;
  std::string& text = held_is_reasoning_ ? ready_.reasoning : ready_.content;
  text += spell_marks(std::string_view(held_).substr(0, length));
  held_.erase(0, length);
  has_content_ = has_content_ || !held_is_reasoning_;
}

void ReplyParser::abandon_markup(size_t still_held) {
  release_as_text(held_.size() - still_held);
  tentative_calls_.clear();
  reader_.reset();
  in_call_ = false;
  mode_ = Mode::kText;
}

}  // namespace lockstep
