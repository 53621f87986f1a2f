#include "text/chat/turns.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <unordered_map>

#include "text/chat/dialect.h"

namespace lockstep {
namespace {

using CallOrder = std::unordered_map<std::string_view, size_t>;

bool joins_user_turn(const Message& message) {
  return message.role == Role::kUser || message.role == Role::kTool;
}

// Results go in the order of their calls, in the places that results had.
Message join_user_turn(std::span<const Message> parts, const CallOrder& order) {
  std::vector<std::pair<size_t, const Message*>> results;
  for (const Message& part : parts) {
    if (part.role != Role::kTool) continue;
    const auto call = order.find(part.tool_call_id);
    results.emplace_back(call == order.end() ? 0 : call->second, &part);
  }
  std::sort(results.begin(), results.end());  // Addresses break ties, in the order sent.

  Message turn{.role = results.size() == parts.size() ? Role::kTool : Role::kUser,
               .task = parts.back().task};
  auto result = results.begin();
  for (const Message& part : parts) {
    if (&part != parts.data()) turn.content += "\n\n";
    if (part.role == Role::kTool) {
      turn.content.append("<tool_result>").append(result->second->content).append("</tool_result>");
      ++result;
    } else {
      turn.content += part.content;
    }
  }
  return turn;
}

std::vector<Message> join_user_turns(std::span<const Message> messages) {
  std::vector<Message> turns;
  CallOrder order;
  while (!messages.empty()) {
    const Message& message = messages.front();
    size_t count = 1;
    if (joins_user_turn(message)) {
      while (count < messages.size() && joins_user_turn(messages[count]) &&
             messages[count - 1].task.empty()) {
        ++count;
      }
      turns.push_back(join_user_turn(messages.first(count), order));
    } else {
      turns.push_back(message);
    }
    if (!message.tool_calls.empty()) order = CallOrder();
    for (size_t i = 0; i < message.tool_calls.size(); ++i) {
      if (!message.tool_calls[i].id.empty()) order[message.tool_calls[i].id] = i;
    }
    messages = messages.subspan(count);
  }
  return turns;
}

// Claude Code sends this line, and changes it with every request, so no prefix would be cached.
void drop_billing_header(std::string& content) {
  if (!content.starts_with("x-anthropic-billing-header")) return;
  content.erase(0, content.find_first_not_of("\r\n", content.find('\n')));
}

// A system message later in the conversation will not do: the tools would move when it arrived.
Message& leading_system_message(std::vector<Message>& messages) {
  const auto first = std::find_if(messages.begin(), messages.end(), [](const Message& message) {
    return message.role != Role::kLatestReminder;
  });
  if (first != messages.end() && first->role == Role::kSystem) return *first;
  return *messages.insert(messages.begin(), Message{.role = Role::kSystem});
}

// 0 if there is none.
size_t last_user_turn(const std::vector<Message>& messages, const Dialect& dialect) {
  const auto last = std::find_if(messages.rbegin(), messages.rend(), [&](const Message& message) {
    return message.role == Role::kTool ? dialect.results_start_turn : is_user_side(message.role);
  });
  return last == messages.rend() ? 0 : messages.rend() - last - 1;
}

void drop_old_developer_messages(const Dialect& dialect, Turns& turns) {
  std::vector<Message>& messages = turns.messages;
  const auto end = messages.begin() + static_cast<ptrdiff_t>(last_user_turn(messages, dialect));
  const auto is_developer = [](const Message& message) { return message.role == Role::kDeveloper; };
  turns.lost_first_question = end != messages.begin() && is_developer(messages.front());
  messages.erase(std::remove_if(messages.begin(), end, is_developer), end);
}

// 0 if there is none but a leading one.
size_t last_system_message(const std::vector<Message>& messages) {
  size_t last = 0;
  for (size_t index = 0; index < messages.size(); ++index) {
    if (messages[index].role == Role::kSystem) last = index;
  }
  return last;
}

}  // namespace

Turns arrange_turns(const Conversation& conversation, ChatFormat format) {
  Turns turns{join_user_turns(conversation.messages)};
  const bool offers_tools = std::ranges::any_of(
      conversation.tools, [](const Tool& tool) { return tool.listed || tool.callable; });
  if (offers_tools || !conversation.response_schema.empty()) {
    Message& system = leading_system_message(turns.messages);
    if (offers_tools) system.tools = conversation.tools;
    if (!conversation.response_schema.empty()) {
      system.response_schema = conversation.response_schema;
    }
  }

  bool has_tools = false;
  for (Message& message : turns.messages) {
    if (message.role == Role::kSystem) drop_billing_header(message.content);
    has_tools = has_tools || !message.tools.empty();
  }
  if (conversation.thinking && conversation.drop_thinking && !has_tools) {
    const Dialect& dialect = dialect_of(format);
    if (conversation.drop_developer) drop_old_developer_messages(dialect, turns);
    const size_t user_turn = last_user_turn(turns.messages, dialect);
    const size_t system_turn = dialect.marks_system ? last_system_message(turns.messages) : 0;
    turns.first_with_reasoning = std::max(user_turn, system_turn);
  }
  return turns;
}

}  // namespace lockstep
