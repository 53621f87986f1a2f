#pragma once

#include "lockstep/conversation.h"
#include "text/json_field.h"

namespace lockstep {

// Reads the fields of an OpenAI-style chat request that shape the prompt, and ignores the rest.
// As on DeepSeek's API, the default is thinking at high effort. Errors name the field.
Conversation read_chat_request(const JsonField& request);

}  // namespace lockstep
