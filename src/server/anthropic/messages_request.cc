#include <algorithm>

#include "server/anthropic/messages.h"
#include "server/fields.h"
#include "text/chat/chat_request.h"
#include "text/chat/dialect.h"
#include "text/chat/tool_names.h"

namespace lockstep {
namespace {

// A string counts as one text block.
std::vector<JsonField> blocks_of(const JsonField& content) {
  if (content.is_string()) return {content};
  if (!content.is_array()) content.refuse("must be a string or an array of blocks");
  return content.items();
}

std::string type_of(const JsonField& block) {
  return block.is_string() ? "text" : block["type"].string();
}

// A document or a search result, after the fields that say what it is.
std::string cited_text(const JsonField& block, std::string_view note_key, const JsonField& body,
                       bool is_new_input) {
  std::string text = block["title"].string_or("");
  append_paragraph(block[note_key].string_or(""), text);
  for (const JsonField& part : blocks_of(body)) {
    if (type_of(part) != "text") {
      append_paragraph(unreadable_part(part, is_new_input), text);
    } else {
      append_paragraph((part.is_string() ? part : part["text"]).string(), text);
    }
  }
  return text;
}

std::string text_of(const JsonField& block, bool is_new_input) {
  if (block.is_string()) return block.string();
  const std::string type = type_of(block);
  if (type == "text") return block["text"].string();
  if (type == "search_result") return cited_text(block, "source", block["content"], is_new_input);
  if (type == "document") {
    const JsonField source = block["source"];
    const std::string kind = source["type"].string();
    if (kind == "text" || kind == "content")
      return cited_text(block, "context", source[kind == "text" ? "data" : "content"],
                        is_new_input);
  }
  return unreadable_part(block, is_new_input);
}

std::string joined_text(const JsonField& content) {
  std::string text;
  if (!content.present()) return text;
  for (const JsonField& block : blocks_of(content)) append_paragraph(text_of(block, false), text);
  return text;
}

// The chat format has no mark for a failure, and one that says nothing would pass for a success.
std::string result_text(const JsonField& block) {
  const std::string text = joined_text(block["content"]);
  return text.empty() && block["is_error"].boolean_or(false) ? "Error" : text;
}

void read_user_blocks(const JsonField& content, bool is_last, Conversation& conversation) {
  const std::vector<JsonField> blocks = blocks_of(content);
  const auto is_result = [](const JsonField& block) { return type_of(block) == "tool_result"; };
  // Clients put files that a tool read beside its result.
  const bool is_new_input = is_last && std::ranges::none_of(blocks, is_result);
  if (blocks.empty()) conversation.messages.push_back({Role::kUser});
  for (const JsonField& block : blocks) {
    if (is_result(block)) {
      conversation.messages.push_back({.role = Role::kTool,
                                       .content = result_text(block),
                                       .tool_call_id = block["tool_use_id"].string_or("")});
    } else {
      conversation.messages.push_back({Role::kUser, text_of(block, is_new_input)});
    }
  }
}

// Skips what only Anthropic can read, such as redacted thinking and the calls of its own tools.
void read_assistant_blocks(const JsonField& content, Message& message) {
  for (const JsonField& block : blocks_of(content)) {
    const std::string type = type_of(block);
    if (type == "text") {
      append_paragraph(text_of(block, false), message.content);
    } else if (type == "thinking") {
      append_paragraph(block["thinking"].string_or(""), message.reasoning);
    } else if (type == "tool_use") {
      const JsonField input = block["input"];
      message.tool_calls.push_back({block["id"].string_or(""), block["name"].string(),
                                    input.present() ? input.python_json() : "{}"});
    }
  }
}

void read_turns(const JsonField& list, Conversation& conversation) {
  const std::vector<JsonField> items = list.items();
  if (items.empty()) list.refuse("must hold at least one message");
  for (const JsonField& item : items) {
    const std::string role = item["role"].string();
    if (role == "user") {
      read_user_blocks(item["content"], &item == &items.back(), conversation);
    } else if (role == "assistant") {
      read_assistant_blocks(item["content"], assistant_message(conversation));
    } else if (role == "system") {
      conversation.messages.push_back({Role::kSystem, joined_text(item["content"])});
    } else {
      item["role"].refuse("must be one of user, assistant, system");
    }
  }
  continue_last_answer(conversation);
}

void read_tools(const JsonField& request, ChatFormat format, Conversation& conversation) {
  for (const JsonField& tool : request["tools"].items()) {
    // Other types run at Anthropic, or have schemas that only its models know.
    if (tool["type"].string_or("custom") != "custom") continue;
    conversation.tools.push_back(read_tool(tool, "input_schema"));
    // This protocol has no field for a namespace, so one can only be part of the name.
    if (dialect_of(format).namespaces) qualify_tool(tool["name"], {}, conversation.tools.back());
  }
  const JsonField choice = request["tool_choice"];
  const std::string type = choice.present() ? choice["type"].string() : "auto";
  conversation.parallel_tool_calls = !choice["disable_parallel_tool_use"].boolean_or(false);
  if (type == "none") {
    conversation.tools.clear();
  } else if (type == "any") {
    require_any_tool(choice, conversation);
  } else if (type == "tool") {
    require_tool(choice["name"].string(), choice["name"], conversation);
  } else if (type != "auto") {
    choice["type"].refuse("must be one of auto, any, tool, none");
  }
}

void read_thinking(const JsonField& request, ChatFormat format, Conversation& conversation) {
  const JsonField thinking = request["thinking"];
  const std::string type = thinking.present() ? thinking["type"].string() : "disabled";
  conversation.thinking = type == "enabled" || type == "adaptive" || type == "between_tools";
  if (!conversation.thinking && type != "disabled") {
    thinking["type"].refuse("must be one of enabled, adaptive, between_tools, disabled");
  }
  read_effort(request["output_config"]["effort"], format, conversation);
}

}  // namespace

Conversation read_messages_request(const JsonField& request, ChatFormat format) {
  Conversation conversation;
  if (std::string system = joined_text(request["system"]); !system.empty()) {
    conversation.messages.push_back({Role::kSystem, std::move(system)});
  }
  read_turns(request["messages"], conversation);
  read_tools(request, format, conversation);
  read_thinking(request, format, conversation);
  for (const JsonField& output : {request["output_format"], request["output_config"]["format"]}) {
    read_response_format(output, output, conversation);
  }
  return conversation;
}

Job messages_job(const JsonField& request, const ServedModel& model) {
  const std::optional<int> max_tokens = read_token_limit(request["max_tokens"], 0);
  if (!max_tokens) request["max_tokens"].refuse("is missing; send an integer");
  Conversation conversation = read_messages_request(request, model.engine.info().chat_format);
  const bool in_answer =
      conversation.continue_last_message && !conversation.messages.back().content.empty();

  Job job;
  job.stream = request["stream"].boolean_or(false);
  job.writer = make_messages_writer(model.name, conversation.thinking && !in_answer, *max_tokens);
  job.requests.push_back(
      conversation_request(std::move(conversation), request, model.engine.info()));
  Sampling& sampling = job.requests.front().sampling;
  sampling.max_tokens = max_tokens;
  sampling.stop = read_stop_strings(request["stop_sequences"]);
  return job;
}

}  // namespace lockstep
