#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/conversation.h"
#include "text/grammar/json_matcher.h"

namespace lockstep {

// The schema of each tool's arguments, by its name.
using ToolSchemas = std::map<std::string, Schema, std::less<>>;

// Unless the tool is strict, a schema that no call could follow leaves the parameters free.
// Throws an Error.
Schema compile_tool(const Tool& tool, Budget* budget = nullptr);

// Follows a block of DSML tool calls, a byte at a time and with kDsmlMark for the DSML token, and
// accepts a byte only if a valid ending remains. It translates a call's parameters into a JSON
// object, which a JsonMatcher judges. Copies are cheap.
class CallMatcher {
 public:
  // Starts before the blank line that may lead up to the block. There must be a tool, and `tools`
  // must outlive the matcher.
  CallMatcher(ChatFormat format, const ToolSchemas& tools, bool several_calls = true);

  // After a false, the matcher is of no more use.
  bool push(char byte);
  bool push(std::string_view bytes);

  bool complete() const { return phase_ == Phase::kEnd && fixed_.empty(); }
  // How many characters that need no escape in JSON may come next, whichever they are.
  int free_characters() const;
  // As JsonMatcher's.
  std::vector<TextMatcher> take_patterns();

 private:
  struct Markup;
  enum class Phase {
    kLead,
    kName,
    kFirstLine,
    kInnerTag,
    kKey,
    kKind,
    kRawValue,
    kJsonValue,
    kOuterTag,
    kEnd,
  };

  bool expect(std::string_view fixed, Phase next);
  bool push_name(char byte);
  bool push_inner_tag(char byte);
  bool push_kind(char byte);
  bool push_value(char byte);
  bool extend_value(char byte);
  bool push_escaped(char byte);
  bool push_arguments(std::string_view json) { return arguments_ && arguments_->push(json); }

  const Markup* markup_;
  const ToolSchemas* tools_;
  bool several_calls_;
  std::string_view fixed_;  // Must come before phase_ goes on.
  Phase phase_ = Phase::kLead;
  std::string name_;
  bool has_parameters_ = false;
  // A "</" may be part of a value or the start of its closing tag, so both readings are kept until
  // one fails.
  std::optional<JsonMatcher> arguments_;
  std::shared_ptr<const JsonMatcher> if_closing_;
  bool has_slash_ = false;
};

}  // namespace lockstep
