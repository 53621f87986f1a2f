#pragma once

#include <optional>
#include <string>

#include "text/chat/chat_settings.h"

namespace lockstep {

// What the operator has chosen for all requests. docs/http.md has the flags.
struct RequestDefaults {
  ChatSettings chat{};
  std::string generation_config = "{}";  // over the checkpoint's
  std::optional<int> thinking_token_budget{};
  bool whole_tool_calls = false;
  bool open_responses_events = false;
};

// Throws an Error if no request could use them. `chat.format` must be the model's.
void check_defaults(const RequestDefaults& defaults);

}  // namespace lockstep
