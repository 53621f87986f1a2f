#include "text/chat/chat_request.h"

#include <cmath>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/chat/dialect.h"
#include "text/chat/tool_names.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

template <typename T>
T choose(const JsonField& field, std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (field.string() == name) return value;
    names.append(names.empty() ? "" : ", ").append(name);
  }
  field.refuse(fmt::format("must be one of {}, not \"{}\"", names, excerpt(field.string())));
}

std::string read_schema(const JsonField& schema) {
  if (!schema.is_object()) schema.refuse("must be an object that holds a JSON schema");
  return schema.python_json();
}

std::string read_content(const JsonField& content, bool is_new_input) {
  if (!content.present() || content.is_string()) return content.string_or("");
  if (!content.is_array()) content.refuse("must be a string or an array of parts");
  std::string text;
  std::string_view separator;
  for (const JsonField& part : content.items()) {
    text += std::exchange(separator, "\n\n");
    const std::string type = part.is_string() ? "text" : part["type"].string();
    if (type == "text" || type == "input_text" || type == "output_text") {
      text += part.is_string() ? part.string() : part["text"].string();
    } else if (type == "refusal") {
      text += part["refusal"].string();
    } else {
      text += unreadable_part(part, is_new_input);
    }
  }
  return text;
}

// Skips the kinds of tool that only a hosted service can run, such as `web_search`.
std::vector<Tool> read_tools(const JsonField& list, ChatFormat format) {
  std::vector<Tool> tools;
  for (const JsonField& item : list.items()) {
    const std::string type = item["type"].string_or("function");
    if (type == "custom") item.refuse("is a custom tool; make it a function, or use /v1/responses");
    if (type != "function") continue;
    tools.push_back(read_tool(item["function"], "parameters"));
    if (dialect_of(format).namespaces) {
      qualify_tool(item["function"]["name"], namespace_in(item, format), tools.back());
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
    return {id, custom["name"].string(), custom["input"].string_or("")};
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

Message read_message(const JsonField& item, ChatFormat format, bool is_new_input) {
  Message message;
  message.role = choose<Role>(item["role"], {{"system", Role::kSystem},
                                             {"user", Role::kUser},
                                             {"assistant", Role::kAssistant},
                                             {"tool", Role::kTool},
                                             {"developer", Role::kDeveloper},
                                             {"latest_reminder", Role::kLatestReminder}});
  message.content = read_content(item["content"], is_new_input && message.role != Role::kTool);
  message.task = read_task(item["task"]);
  if (message.role == Role::kAssistant) {
    const JsonField reasoning = item["reasoning_content"];
    message.reasoning = (reasoning.present() ? reasoning : item["reasoning"]).string_or("");
    for (const JsonField& call : item["tool_calls"].items()) {
      message.tool_calls.push_back(read_tool_call(call, format));
    }
    message.omit_eos = item["wo_eos"].boolean_or(false);
  } else if (message.role == Role::kTool) {
    message.tool_call_id = item["tool_call_id"].string_or("");
  } else if (message.role == Role::kSystem || message.role == Role::kDeveloper) {
    message.tools = read_tools(item["tools"], format);
    const JsonField schema = item["response_format"];
    if (schema.present()) message.response_schema = read_schema(schema);
  }
  return message;
}

void read_messages(const JsonField& request, ChatFormat format, Conversation& conversation) {
  const std::vector<JsonField> items = request["messages"].items();
  if (items.empty()) request["messages"].refuse("must hold at least one message");
  std::vector<Message>& messages = conversation.messages;
  for (const JsonField& item : items) {
    // Clients put an image that a tool read in a user message after its result.
    const bool follows_result = !messages.empty() && messages.back().role == Role::kTool;
    messages.push_back(read_message(item, format, &item == &items.back() && !follows_result));
  }

  for (const JsonField& flag : {items.back()["prefix"], request["continue_final_message"]}) {
    if (!flag.boolean_or(false)) continue;
    if (conversation.messages.back().role != Role::kAssistant) {
      flag.refuse("needs the last message to be the assistant's");
    }
    conversation.continue_last_message = true;
  }
  conversation.open_reply = request["add_generation_prompt"].boolean_or(true);
}

// Later lines overrule earlier ones.
void read_thinking(const JsonField& request, ChatFormat format, Conversation& conversation) {
  const JsonField options = request["chat_template_kwargs"];
  conversation.drop_thinking = options["drop_thinking"].boolean_or(true);

  bool& thinking = conversation.thinking;
  thinking = read_effort(options["reasoning_effort"], format, conversation);
  if (request["reasoning_effort"].present()) {
    thinking = read_effort(request["reasoning_effort"], format, conversation);
  }
  thinking = options["enable_thinking"].boolean_or(thinking);
  thinking = options["thinking"].boolean_or(thinking);
  if (request["thinking"].present()) {
    thinking = choose<bool>(request["thinking"]["type"],
                            {{"enabled", true}, {"adaptive", true}, {"disabled", false}});
  }
}

void keep_allowed_tools(const JsonField& list, ChatFormat format, Conversation& conversation) {
  std::set<std::string> names;
  for (const Tool& tool : read_tools(list, format)) names.insert(tool.name);
  std::erase_if(conversation.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
}

void read_tool_choice(const JsonField& choice, ChatFormat format, Conversation& conversation) {
  if (choice.is_object()) {
    const JsonField allowed = choice["allowed_tools"];
    if (!allowed.present()) {
      return require_tool(function_name(choice, format), choice["function"]["name"], conversation);
    }
    keep_allowed_tools(allowed["tools"], format, conversation);
    if (choose<bool>(allowed["mode"], {{"auto", false}, {"required", true}})) {
      require_any_tool(choice, conversation);
    }
  } else if (const std::string mode = choice.string_or("auto"); mode == "none") {
    conversation.tools.clear();
  } else if (mode == "required") {
    require_any_tool(choice, conversation);
  } else if (mode != "auto") {
    choice.refuse("must be none, auto, required or an object that names a function");
  }
}

// Empty for "none".
std::optional<Effort> read_effort_word(const JsonField& level, ChatFormat format) {
  // As on DeepSeek's API.
  const Effort xhigh = dialect_of(format).numeric_effort ? Effort::kHigh : Effort::kMax;
  return choose<std::optional<Effort>>(level, {{"none", std::nullopt},
                                               {"minimal", Effort::kLow},
                                               {"low", Effort::kLow},
                                               {"medium", Effort::kHigh},
                                               {"high", Effort::kHigh},
                                               {"xhigh", xhigh},
                                               {"max", Effort::kMax},
                                               {"ultra", Effort::kMax}});
}

// Takes 50.0 too, as some encoders write every number so.
int read_effort_number(const JsonField& level, ChatFormat format) {
  if (!dialect_of(format).numeric_effort) {
    level.refuse("must be a word such as low, high or max; only DeepSeek V4.1 takes a number");
  }
  const double number = level.number(1, kMaxNumericEffort);
  if (number != std::floor(number)) level.refuse("must be a whole number");
  return static_cast<int>(number);
}

}  // namespace

bool read_effort(const JsonField& level, ChatFormat format, Conversation& conversation) {
  std::optional<Effort> effort = Effort::kHigh;
  conversation.numeric_effort.reset();
  if (level.is_string()) {
    effort = read_effort_word(level, format);
  } else if (level.present()) {
    conversation.numeric_effort = read_effort_number(level, format);
  }
  conversation.effort = effort.value_or(Effort::kLow);
  return effort.has_value();
}

Tool read_tool(const JsonField& function, std::string_view schema_key) {
  Tool tool{function["name"].string(), function["description"].string_or("")};
  if (tool.name.empty() || tool.name.find_first_of("\"\n") != std::string::npos) {
    function["name"].refuse("must not be empty, or hold a quote or a line break");
  }
  if (function[schema_key].present()) tool.parameters = read_schema(function[schema_key]);
  tool.strict = function["strict"].boolean_or(false);
  return tool;
}

void read_response_format(const JsonField& format, const JsonField& details,
                          Conversation& conversation) {
  if (!format.present()) return;
  const JsonField type = format["type"];
  if (type.string() == "json_object") {
    conversation.response_schema = kJsonObject;
  } else if (type.string() == "json_schema") {
    // OpenAI asks only for a name.
    const bool name_alone = details["name"].present() && !details["schema"].present();
    conversation.response_schema = name_alone ? kJsonObject : read_schema(details["schema"]);
    conversation.strict_response = details["strict"].boolean_or(false);
  } else if (type.string() != "text") {
    type.refuse("must be one of text, json_object, json_schema");
  }
}

std::string unreadable_part(const JsonField& part, bool is_new_input) {
  const std::string type = excerpt(part["type"].string());
  if (is_new_input) {
    part["type"].refuse(
        fmt::format("is \"{}\", but the model reads only text; remove the part", type));
  }
  return fmt::format("[Unsupported {}]", type);
}

void require_tool(const std::string& name, const JsonField& choice, Conversation& conversation) {
  std::erase_if(conversation.tools, [&](const Tool& tool) { return tool.name != name; });
  require_any_tool(choice, conversation);
}

void require_any_tool(const JsonField& choice, Conversation& conversation) {
  if (conversation.tools.empty())
    choice.refuse("requires a call, but `tools` has no such function");
  conversation.tool_choice = ToolChoice::kRequired;
}

Conversation read_chat_request(const JsonField& request, ChatFormat format) {
  Conversation conversation;
  read_messages(request, format, conversation);
  read_thinking(request, format, conversation);
  conversation.tools = read_tools(request["tools"], format);
  read_tool_choice(request["tool_choice"], format, conversation);
  conversation.parallel_tool_calls = request["parallel_tool_calls"].boolean_or(true);
  const JsonField response = request["response_format"];
  read_response_format(response, response["json_schema"], conversation);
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
