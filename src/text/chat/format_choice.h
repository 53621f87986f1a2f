#pragma once

#include <array>
#include <optional>

#include "base/chat_guess.h"
#include "text/chat/prompt_format.h"

namespace lockstep {

// As --chat-format spells them, in ChatVersion's order.
inline constexpr std::array kChatVersionNames = {"v4", "v4-0731", "v4.1"};

// The version that was `asked` for, or else what a GGUF file's texts and `guess` suggest; either is
// logged. An official folder needs neither: it has the model's `own` format, and the right texts.
PromptFormat choose_prompt_format(ChatFormat own, std::optional<ChatVersion> asked,
                                  const std::optional<ChatGuess>& guess, const Tokenizer& tokenizer,
                                  const FindText& find_text);

}  // namespace lockstep
