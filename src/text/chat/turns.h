#pragma once

#include <vector>

#include "lockstep/conversation.h"

namespace lockstep {

// A conversation as the model sees it: one message for each turn.
struct Turns {
  std::vector<Message> messages;  // A user turn of results alone has the role kTool.
  // In thinking mode, the index from which reasoning is kept.
  size_t first_with_reasoning = 0;
  // The first turn answers a developer message that was dropped.
  bool lost_first_question = false;
};

// Joins user messages and tool results into turns, puts the conversation's tools and schema on the
// system message, and applies the drop-thinking rule.
Turns arrange_turns(const Conversation& conversation, ChatFormat format);

// Whether the assistant answers this role.
inline bool is_user_side(Role role) {
  return role == Role::kUser || role == Role::kTool || role == Role::kDeveloper;
}

}  // namespace lockstep
