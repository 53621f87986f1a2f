#pragma once

#include <string>

#include "lockstep/conversation.h"

namespace lockstep {

// What decides, beside a request itself, which conversation it becomes.
struct ChatSettings {
  // A format alone will do where there is no server.
  ChatSettings(ChatFormat chat_format = ChatFormat::kV4) : format(chat_format) {}

  ChatFormat format;
  std::string template_kwargs = "{}";  // `chat_template_kwargs` that a request may overrule
  bool sort_tool_keys = false;         // in tools' schemas and in past calls
  bool trim_tools = false;             // The prompt lists only what `tool_choice` allows.
  bool skip_builtin_tools = false;     // A vendor's tools for the client count as hosted.
  bool refuse_images = false;          // in the newest message, even beside text
};

}  // namespace lockstep
