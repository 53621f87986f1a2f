#pragma once

#include <optional>
#include <string_view>

#include "lockstep/conversation.h"
#include "text/json_field.h"

namespace lockstep {

// Reads the fields of an OpenAI-style chat request that shape the prompt, and ignores the rest.
// As on DeepSeek's API, the default is thinking at high effort. Errors name the field.
Conversation read_chat_request(const JsonField& request);

// The parts that other protocols spell alike.

// Empty for "none".
std::optional<Effort> read_effort(const JsonField& level);
// Reads `name`, `description`, `strict`, and the schema under `schema_key`.
Tool read_tool(const JsonField& function, std::string_view schema_key);
// `format` has the `type`, and `details` the `schema` and `strict`.
void read_response_format(const JsonField& format, const JsonField& details,
                          Conversation& conversation);

}  // namespace lockstep
