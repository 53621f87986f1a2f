#pragma once

#include <optional>

#include "text/chat/tool_set.h"

namespace lockstep {

// The tools of a request to Messages, and the blocks that change them.
class MessagesTools {
 public:
  MessagesTools(const JsonField& declarations, const ChatSettings& settings);

  // For a `tool_reference`, `tool_addition` or `tool_removal` block: the text that tells the model.
  std::string change(const JsonField& block);
  // Puts a deferred tool in the tool section.
  void list(const std::string& name) { set_.insist_on(name); }
  // Call it once, last.
  void apply(const JsonField& choice, Conversation& conversation);

 private:
  // Empty for a hosted one.
  std::optional<Tool> read(const JsonField& declaration) const;

  const ChatSettings& settings_;
  ToolSet set_;
};

}  // namespace lockstep
