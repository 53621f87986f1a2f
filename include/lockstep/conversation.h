#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// A conversation and the reply to it. JSON is kept as text, in any spacing.
// Members have initialisers so that `{Role::kUser, "Hi"}` compiles without a warning.

enum class Role { kSystem, kUser, kAssistant, kTool, kDeveloper, kLatestReminder };

// How a model spells conversations and tool calls. It follows from the checkpoint.
enum class ChatFormat { kV4, kV41 };

// What each level adds depends on the checkpoint. On V4, kLow adds nothing. On V4.1 they stand for
// the numeric efforts 50, 75 and 100.
enum class Effort { kLow, kHigh, kMax };
inline constexpr int kMaxNumericEffort = 100;

// To require one tool, leave only that one callable.
enum class ToolChoice { kAuto, kRequired };

// The response schema that asks for any JSON object.
inline constexpr const char* kJsonObject = R"({"type": "json_object"})";

struct Tool {
  std::string name{};  // V4.1 reads `namespace::name` as a tool in a namespace.
  std::string description{};
  std::string parameters = "{}";  // A JSON schema.
  bool strict = false;            // Refuses a schema with keywords that would not be enforced.
  bool listed = true;             // False if a message describes it, and not the tool section.
  bool callable = true;           // Unlike removing the tool, false keeps the cached prompt.
};

struct ToolCall {
  std::string id{};
  std::string name{};
  std::string arguments = "{}";  // A JSON object; anything else counts as one string.

  bool operator==(const ToolCall&) const = default;
};

struct Message {
  Role role = Role::kUser;
  std::string content{};

  // Of the assistant.
  std::string reasoning{};
  std::vector<ToolCall> tool_calls{};
  bool omit_eos = false;

  // Of a tool: the call that this result answers.
  std::string tool_call_id{};

  // Of a system or developer message, as in DeepSeek's encoder.
  std::vector<Tool> tools{};
  std::string response_schema{};

  // One of DeepSeek's quick tasks, such as "title", to be answered in place of a reply.
  std::string task{};
};

struct Conversation {
  std::vector<Message> messages{};
  bool thinking = false;
  Effort effort = Effort::kLow;
  // Leaves out the reasoning before the last user turn, unless there are tools.
  bool drop_thinking = true;

  std::vector<Tool> tools{};
  ToolChoice tool_choice = ToolChoice::kAuto;
  bool parallel_tool_calls = true;  // Whether a reply may hold more than one call.
  std::string response_schema{};    // A JSON schema, or kJsonObject. Empty for none.
  bool strict_response = false;     // As a tool's `strict`.

  // The last message is the assistant's, and the reply continues it.
  bool continue_last_message = false;
  // Whether the last turn is followed by the opening of the reply.
  bool open_reply = true;

  // From 1 to kMaxNumericEffort, in place of `effort`. Only V4.1 takes it.
  std::optional<int> numeric_effort{};
  // Whether old developer messages are left out with old reasoning, as DeepSeek's encoder does.
  bool drop_developer = true;
};

// The next part of a call that is being written. The parts of a call that a limit cuts off have no
// last one, and their arguments are no whole JSON.
struct CallPart {
  std::string name{};  // only in a call's first part
  std::string arguments{};
  bool last = false;
};

// An assistant's reply, or the next part of one. Its texts are valid UTF-8.
struct Reply {
  std::string reasoning{};
  std::string content{};
  std::vector<ToolCall> tool_calls{};  // Each is whole. The protocol gives them their ids.

  Reply& operator+=(const Reply& next) {
    reasoning += next.reasoning;
    content += next.content;
    tool_calls.insert(tool_calls.end(), next.tool_calls.begin(), next.tool_calls.end());
    return *this;
  }
  bool operator==(const Reply&) const = default;
};

}  // namespace lockstep
