#pragma once

#include <string>
#include <string_view>

#include "text/prompt_format.h"
#include "text/tokenizer.h"

namespace lockstep {

// Gives `{"tokens", "count"}`, on one line, for `{"prompt", "add_special_tokens"}` or for a chat
// request's fields. Throws an Error that names the field.
std::string answer_tokenize_request(std::string_view request_json, const Tokenizer& tokenizer,
                                    const PromptFormat& format);

}  // namespace lockstep
