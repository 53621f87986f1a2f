#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lockstep/conversation.h"
#include "text/chat/dialect.h"

namespace lockstep {

struct Schema;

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
    kCallStart,  // The name in call() is known.
    kCall,       // A call has closed; see call().
    kMismatch,   // Not a call to a declared tool. Call reset() before more input.
  };

  DsmlReader(ChatFormat format, const std::vector<Tool>& tools);

  Event push(char byte);
  void reset();

  bool has_tools() const { return !tools_->empty(); }
  bool between_tags() const { return tag_.empty(); }
  bool between_calls() const { return between_tags() && state_ == State::kOutside; }
  // The call that closed last. It has no id, and its arguments are a valid JSON object.
  const ToolCall& call() const { return call_; }
  // What has become certain of the current call's arguments since the last time. The pieces add up
  // to them, given that no key is repeated and that nested JSON is valid, as a grammar ensures.
  std::string take_arguments();

 private:
  enum class State { kOutside, kInCall, kInValue };
  struct Parameter {
    std::string key;
    std::string value;
    std::optional<bool> is_string;  // Empty if the model left that out.
  };

  Event read_outer_tag(std::string_view tag);
  Event read_inner_tag(std::string_view tag);
  bool may_be_wrapped() const;
  std::string json_of(const Parameter& parameter, std::optional<Schema>& schema) const;
  std::string arguments() const;

  struct KnownTool {
    std::string schema;
    bool takes_arguments_key = false;  // It has a parameter called `arguments`.
  };
  using KnownTools = std::unordered_map<std::string, KnownTool>;

  const Dialect* dialect_;
  std::string value_end_;
  std::shared_ptr<const KnownTools> tools_;  // Each choice of a request has a copy of the reader.

  State state_ = State::kOutside;
  std::string tag_;
  bool in_quotes_ = false;

  ToolCall call_;
  std::vector<Parameter> parameters_;

  // How far take_arguments() has come.
  struct Taken {
    bool brace = false;
    size_t parameters = 0;
    std::optional<size_t> value_bytes{};  // of the next parameter, once its key is out
  };
  Taken taken_;
};

}  // namespace lockstep
