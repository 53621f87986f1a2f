#pragma once

#include <set>
#include <string>
#include <string_view>

#include "lockstep/conversation.h"
#include "text/json_field.h"

namespace lockstep {

// Reads the fields of an OpenAI-style chat request that shape the prompt, and ignores the rest.
// As on DeepSeek's API, the default is thinking at high effort. Errors name the field.
Conversation read_chat_request(const JsonField& request, ChatFormat format);
// The names, as the model knows them, of the request's tools that have a `namespace` field.
std::set<std::string> namespaced_tools(const JsonField& request, ChatFormat format);

// The parts that other protocols spell alike.

// Sets the effort from a word or a number, or to high if `level` is absent. False for "none".
bool read_effort(const JsonField& level, ChatFormat format, Conversation& conversation);
// Reads `name`, `description`, `strict`, and the schema under `schema_key`.
Tool read_tool(const JsonField& function, std::string_view schema_key);
// `format` has the `type`, and `details` the `schema` and `strict`.
void read_response_format(const JsonField& format, const JsonField& details,
                          Conversation& conversation);
// What stands for a part that the model cannot read, such as an image. New input is refused, but a
// client cannot take back its history or a tool's result, so a refusal there would repeat for ever.
std::string unreadable_part(const JsonField& part, bool is_new_input);
// Leaves only the tool called `name`, and requires a call. `choice` is named in errors.
void require_tool(const std::string& name, const JsonField& choice, Conversation& conversation);
void require_any_tool(const JsonField& choice, Conversation& conversation);

}  // namespace lockstep
