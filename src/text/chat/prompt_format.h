#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/conversation.h"
#include "lockstep/options.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

class PromptTexts;

// Where in its reply the model stands when the prompt ends.
enum class ReplyStart { kReasoning, kContent, kToolCalls };

struct Prompt {
  std::vector<int32_t> tokens;
  ReplyStart reply_start = ReplyStart::kContent;
};

// A tool's line in the tool section.
std::string describe_tool(const Tool& tool);

// For where there is no config to tell: only V4.1's tokenizer has a token for system messages.
ChatFormat chat_format_of(const Tokenizer& tokenizer);

// DeepSeek's chat formats; see docs/prompts.md. Control tokens appear only where the template
// puts them: what a user or a tool wrote stays text. Threads may share one.
class PromptFormat {
 public:
  // Without a `version`, the texts that are found tell V4's levels of effort.
  PromptFormat(ChatFormat format, Tokenizer tokenizer, FindText find_text,
               std::optional<ChatVersion> version = {});

  ChatFormat chat_format() const { return format_; }

  std::vector<int32_t> render(const Conversation& conversation) const;
  // The same tokens, and what a ReplyParser needs to know about them. May throw TooManyTokens.
  Prompt render_prompt(const Conversation& conversation, size_t most_tokens = SIZE_MAX) const;

 private:
  ChatFormat format_;
  Tokenizer tokenizer_;
  std::shared_ptr<const PromptTexts> texts_;
};

}  // namespace lockstep
