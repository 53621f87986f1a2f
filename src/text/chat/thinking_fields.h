#pragma once

// The many ways in which clients switch thinking and set its effort.

#include "text/chat/chat_settings.h"
#include "text/json_field.h"

namespace lockstep {

// Sets the effort from a word or a number, or to high if `level` is absent. False for "none".
bool read_effort(const JsonField& level, ChatFormat format, Conversation& conversation);

// Reads the switches that every protocol takes, over the server's defaults and then `by_default`.
void read_thinking(const JsonField& request, const ChatSettings& settings, bool by_default,
                   Conversation& conversation);

// Throws an Error if no request could use `settings.template_kwargs`.
void check_template_kwargs(const ChatSettings& settings);

}  // namespace lockstep
