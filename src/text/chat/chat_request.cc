#include "text/chat/chat_request.h"

#include <utility>

#include "base/error.h"
#include "text/chat/choose.h"
#include "text/chat/content_parts.h"
#include "text/chat/dialect.h"
#include "text/chat/thinking_fields.h"
#include "text/chat/tool_names.h"
#include "text/chat/tool_set.h"
#include "text/python_json.h"

namespace lockstep {
namespace {

// Skips the kinds of tool that only a hosted service can run, such as `web_search`.
std::vector<Tool> read_tools(const JsonField& list, ChatFormat format) {
  std::vector<Tool> tools;
  for (const JsonField& item : list.items()) {
    const std::string type = item["type"].string_or("function");
    if (type == "custom") {
      tools.push_back(read_tool(item["custom"], "parameters"));
      make_custom(item["custom"]["format"]["grammar"], tools.back());
    } else if (type == "function") {
      tools.push_back(read_tool(item["function"], "parameters"));
      if (dialect_of(format).namespaces) {
        qualify_tool(item["function"]["name"], namespace_in(item, format), tools.back());
      }
    } else {
      note_skipped("tool", type);
    }
  }
  return tools;
}

std::string read_arguments(const JsonField& arguments, ChatFormat format) {
  if (arguments.is_object()) return arguments.python_json();
  if (dialect_of(format).loose_arguments && arguments.present() && !arguments.is_string()) {
    return fmt::format(R"({{"arguments": {}}})", arguments.python_json());
  }
  return arguments.string_or("{}");
}

// Of a call or a choice.
std::string function_name(const JsonField& item, ChatFormat format) {
  return qualified_name(item["function"]["name"], namespace_in(item, format).name);
}

ToolCall read_tool_call(const JsonField& item, ChatFormat format) {
  const std::string id = item["id"].string_or("");
  if (const JsonField custom = item["custom"]; custom.present()) {
    return {id, custom["name"].string(), custom_arguments(custom["input"].string_or(""))};
  }
  return {id, function_name(item, format), read_arguments(item["function"]["arguments"], format)};
}

std::string read_task(const JsonField& task) {
  if (!task.present()) return "";
  for (const char* name : {"action", "query", "authority", "domain", "title", "read_url"}) {
    if (task.string() == name) return name;
  }
  task.refuse("must be one of action, query, authority, domain, title, read_url");
}

void read_answer(const JsonField& item, ChatFormat format, Message& message) {
  for (const char* name : {"reasoning", "reasoning_content"}) {
    if (item[name].is_string()) message.reasoning = item[name].string();
  }
  if (message.reasoning.empty() && item["reasoning_details"].is_array()) {
    for (const JsonField& detail : item["reasoning_details"].items()) {
      append_paragraph(detail["text"].string_or(""), message.reasoning);
    }
  }
  append_paragraph(item["refusal"].string_or(""), message.content);
  if (item["audio"].present()) note_skipped("part", "audio");
  for (const JsonField& call : item["tool_calls"].items()) {
    message.tool_calls.push_back(read_tool_call(call, format));
  }
  // The form of calls before there were tools, which some clients send beside the new one.
  const JsonField call = item["function_call"];
  if (message.tool_calls.empty() && !call["name"].string_or("").empty()) {
    message.tool_calls.push_back(
        {"", call["name"].string(), read_arguments(call["arguments"], format)});
  }
  message.omit_eos = item["wo_eos"].boolean_or(false);
}

Message read_message(const JsonField& item, const ChatSettings& settings, bool is_new_input) {
  Message message;
  message.role = choose<Role>(item["role"], {{"system", Role::kSystem},
                                             {"user", Role::kUser},
                                             {"assistant", Role::kAssistant},
                                             {"tool", Role::kTool},
                                             {"function", Role::kTool},
                                             {"developer", Role::kDeveloper},
                                             {"latest_reminder", Role::kLatestReminder}});
  std::string_view separator;
  for (const std::string& part :
       read_parts(item["content"], is_new_input && message.role != Role::kTool, settings,
                  message.role == Role::kAssistant ? &message.reasoning : nullptr)) {
    message.content.append(std::exchange(separator, "\n\n")).append(part);
  }
  if (item["images"].size() > 0) {  // Ollama's
    note_skipped("part", "image");
    append_paragraph("[Unsupported image]", message.content);
  }
  message.task = read_task(item["task"]);
  if (message.role == Role::kAssistant) {
    read_answer(item, settings.format, message);
  } else if (message.role == Role::kTool) {
    message.tool_call_id = item["tool_call_id"].string_or("");
  } else if (message.role == Role::kSystem || message.role == Role::kDeveloper) {
    message.tools = read_tools(item["tools"], settings.format);
    const JsonField schema = item["response_format"];
    if (schema.present()) message.response_schema = read_schema(schema);
  }
  return message;
}

void read_messages(const JsonField& request, const ChatSettings& settings,
                   Conversation& conversation) {
  const std::vector<JsonField> items = request["messages"].items();
  if (items.empty()) request["messages"].refuse("must hold at least one message");
  std::vector<Message>& messages = conversation.messages;
  for (const JsonField& item : items) {
    // Clients put an image that a tool read in a user message after its result.
    const bool follows_result = !messages.empty() && messages.back().role == Role::kTool;
    messages.push_back(read_message(item, settings, &item == &items.back() && !follows_result));
  }

  for (const JsonField& flag : {items.back()["prefix"], request["continue_final_message"]}) {
    if (!flag.boolean_or(false)) continue;
    if (conversation.messages.back().role != Role::kAssistant) {
      flag.refuse("needs the last message to be the assistant's");
    }
    conversation.continue_last_message = true;
  }
}

void read_ending(const JsonField& request, bool for_reply, Conversation& conversation) {
  const Message& last = conversation.messages.back();
  const bool ends_with_answer = last.role == Role::kAssistant && last.task.empty();
  const JsonField opening = request["add_generation_prompt"];
  conversation.open_reply = opening.boolean_or(for_reply || !ends_with_answer);
  conversation.drop_developer = !for_reply && !opening.boolean_or(false);
  // Nothing sensible follows the end of a text.
  if (for_reply && ends_with_answer && !conversation.open_reply) {
    conversation.continue_last_message = true;
  }
}

void read_tool_choice(const JsonField& choice, const ChatSettings& settings,
                      Conversation& conversation) {
  if (choice.is_object()) {
    if (const JsonField allowed = choice["allowed_tools"]; allowed.present()) {
      std::set<std::string> names;
      for (const Tool& tool : read_tools(allowed["tools"], settings.format)) {
        names.insert(tool.name);
      }
      allow_only_tools(names, settings, conversation);
      if (choose<bool>(allowed["mode"], {{"auto", false}, {"required", true}})) {
        require_any_tool(choice, conversation);
      }
    } else if (const JsonField custom = choice["custom"]; custom.present()) {
      require_tool(custom["name"].string(), custom["name"], settings, conversation);
    } else {
      require_tool(function_name(choice, settings.format), choice["function"]["name"], settings,
                   conversation);
    }
  } else if (const std::string mode = choice.string_or("auto"); mode == "none") {
    allow_only_tools({}, settings, conversation);
  } else if (mode == "required") {
    require_any_tool(choice, conversation);
  } else if (mode != "auto") {
    choice.refuse("must be none, auto, required or an object that names a function");
  }
}

// The prompt has a place for the schema alone, so the format's description goes into it.
std::string described_schema(const JsonField& details) {
  const JsonField schema = details["schema"];
  std::string text = read_schema(schema);
  const std::string description = details["description"].string_or("");
  if (description.empty() || schema["description"].present()) return text;
  text.pop_back();
  return fmt::format(R"({}{}"description": {}}})", text, schema.size() > 0 ? ", " : "",
                     python_json_string(description));
}

}  // namespace

void read_response_format(const JsonField& format, const JsonField& details,
                          Conversation& conversation) {
  if (!format.present()) return;
  const JsonField type = format["type"];
  if (type.string() == "text") {
    conversation.response_schema.clear();
    return;
  }
  if (type.string() != "json_object" && type.string() != "json_schema") {
    type.refuse("must be one of text, json_object, json_schema");
  }
  // llama.cpp's clients put the schema beside either type, and OpenAI asks only for a name.
  const JsonField& holder =
      format["schema"].present() && !details["schema"].present() ? format : details;
  const bool any_object =
      !holder["schema"].present() && (type.string() == "json_object" || holder["name"].present());
  conversation.response_schema = any_object ? kJsonObject : described_schema(holder);
  conversation.strict_response = holder["strict"].boolean_or(false);
}

Conversation read_chat_request(const JsonField& request, const ChatSettings& settings,
                               bool for_reply) {
  Conversation conversation;
  read_messages(request, settings, conversation);
  read_ending(request, for_reply, conversation);
  read_thinking(request, settings, true, conversation);
  conversation.tools = read_tools(request["tools"], settings.format);
  read_tool_choice(request["tool_choice"], settings, conversation);
  conversation.parallel_tool_calls = request["parallel_tool_calls"].boolean_or(true);
  const JsonField response = request["response_format"];
  read_response_format(response, response["json_schema"], conversation);
  if (settings.sort_tool_keys) sort_tool_keys(conversation);
  return conversation;
}

std::set<std::string> namespaced_tools(const JsonField& request, ChatFormat format) {
  std::set<std::string> names;
  for (const JsonField& item : request["tools"].items()) {
    if (item["type"].string_or("function") != "function") continue;
    if (!namespace_in(item, format).name.empty()) names.insert(function_name(item, format));
  }
  return names;
}

}  // namespace lockstep
