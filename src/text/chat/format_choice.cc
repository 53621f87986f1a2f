#include "text/chat/format_choice.h"

#include "base/error.h"
#include "base/log.h"
#include "text/chat/prompt_texts.h"

namespace lockstep {

PromptFormat choose_prompt_format(ChatFormat own, std::optional<ChatVersion> asked,
                                  const std::optional<ChatGuess>& guess, const Tokenizer& tokenizer,
                                  const FindText& find_text) {
  if (asked == ChatVersion::kV41 && chat_format_of(tokenizer) != ChatFormat::kV41) {
    fail("--chat-format is v4.1, but the model's tokenizer is V4's. Give v4 or v4-0731.");
  }
  ChatGuess choice;
  if (asked) {
    choice = {*asked, "--chat-format"};
  } else if (guess) {
    choice = *guess;
    if (choice.version != ChatVersion::kV41) {
      const std::string source = source_of_final_efforts(find_text);
      if (!source.empty()) choice = {ChatVersion::kV4Final, source};
    }
  } else {
    return {own, tokenizer, find_text};
  }
  log_info("Chat format: {}, going by {}{}", kChatVersionNames[static_cast<int>(choice.version)],
           choice.sign, asked ? "" : "; --chat-format chooses another");
  return {choice.version == ChatVersion::kV41 ? ChatFormat::kV41 : ChatFormat::kV4, tokenizer,
          find_text, choice.version};
}

}  // namespace lockstep
