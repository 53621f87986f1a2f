#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lockstep/conversation.h"

namespace lockstep {

// Stands for the DSML token in decoded text. UTF-8 never has this byte, so the same letters
// spelled with ordinary tokens cannot be taken for it.
inline constexpr char kDsmlMark = '\xFF';

// `text` with each mark replaced by the token's name.
std::string spell_marks(std::string_view text);

// Reads DSML tool calls a byte at a time.
class DsmlReader {
 public:
  enum class Event {
    kNone,
    kBlockStart,
    kBlockEnd,
    kCall,      // A call has closed; see call().
    kMismatch,  // Not a call to a declared tool. Call reset() before more input.
  };

  explicit DsmlReader(const std::vector<Tool>& tools);

  Event push(char byte);
  void reset();

  bool has_tools() const { return !takes_arguments_key_.empty(); }
  bool between_tags() const { return tag_.empty(); }
  bool between_calls() const { return between_tags() && state_ == State::kOutside; }
  // The call that closed last. It has no id, and its arguments are a valid JSON object.
  const ToolCall& call() const { return call_; }

 private:
  enum class State { kOutside, kInCall, kInValue };

  Event read_outer_tag(std::string_view tag);
  Event read_inner_tag(std::string_view tag);
  std::string arguments() const;

  // For each declared tool, whether it has a parameter called `arguments`.
  std::unordered_map<std::string, bool> takes_arguments_key_;

  State state_ = State::kOutside;
  std::string tag_;
  bool in_quotes_ = false;

  struct Parameter {
    std::string key;
    std::string value;
    bool is_string = false;
  };
  ToolCall call_;
  std::vector<Parameter> parameters_;
};

}  // namespace lockstep
