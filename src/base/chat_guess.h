#pragma once

// What a GGUF file hands to the code that writes prompts.

#include <string>
#include <string_view>

#include "lockstep/options.h"

namespace lockstep {

// The name under which FindText gives the file's Jinja template.
inline constexpr std::string_view kChatTemplateText = "tokenizer.chat_template";

struct ChatGuess {
  ChatVersion version = ChatVersion::kV4Preview;
  std::string sign;  // completes "going by"
};

}  // namespace lockstep
