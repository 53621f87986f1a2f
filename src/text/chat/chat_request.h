#pragma once

#include <set>
#include <string>

#include "text/chat/chat_settings.h"
#include "text/json_field.h"

namespace lockstep {

// Reads the fields of an OpenAI-style chat request that shape the prompt, and ignores the rest.
// As on DeepSeek's API, the default is thinking at high effort. Errors name the field.
//
// Unless a reply is wanted, by `for_reply` or by `add_generation_prompt`, the conversation is what
// DeepSeek's encoder would write: it may end with an answer, and drops old developer messages.
Conversation read_chat_request(const JsonField& request, const ChatSettings& settings,
                               bool for_reply = false);
// The names, as the model knows them, of the request's tools that have a `namespace` field.
std::set<std::string> namespaced_tools(const JsonField& request, ChatFormat format);

// For every protocol. `format` has the `type`, and `details` the `schema` and `strict`.
void read_response_format(const JsonField& format, const JsonField& details,
                          Conversation& conversation);

}  // namespace lockstep
