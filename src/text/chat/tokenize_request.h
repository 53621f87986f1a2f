#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "text/chat/chat_settings.h"
#include "text/chat/prompt_format.h"
#include "text/json_field.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// Reads `{"prompt", "add_special_tokens"}`, or a chat request's fields. Errors name the field.
std::variant<std::string, Conversation> read_tokenize_request(const JsonField& request,
                                                              const ChatSettings& settings);

// Gives `{"tokens", "count"}` for such a request, on one line.
std::string answer_tokenize_request(std::string_view request_json, const Tokenizer& tokenizer,
                                    const PromptFormat& format);

}  // namespace lockstep
