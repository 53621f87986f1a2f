#include "text/chat/chat_request.h"

#include <initializer_list>
#include <set>
#include <utility>

#include "base/error.h"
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
std::vector<Tool> read_tools(const JsonField& list) {
  std::vector<Tool> tools;
  for (const JsonField& item : list.items()) {
    const std::string type = item["type"].string_or("function");
    if (type == "custom") item.refuse("is a custom tool; make it a function, or use /v1/responses");
    if (type != "function") continue;
    tools.push_back(read_tool(item["function"], "parameters"));
  }
  return tools;
}

ToolCall read_tool_call(const JsonField& item) {
  const std::string id = item["id"].string_or("");
  if (const JsonField custom = item["custom"]; custom.present()) {
    return {id, custom["name"].string(), custom["input"].string_or("")};
  }
  const JsonField arguments = item["function"]["arguments"];
  return {id, item["function"]["name"].string(),
          arguments.is_object() ? arguments.python_json() : arguments.string_or("{}")};
}

std::string read_task(const JsonField& task) {
  if (!task.present()) return "";
  for (const char* name : {"action", "query", "authority", "domain", "title", "read_url"}) {
    if (task.string() == name) return name;
  }
  task.refuse("must be one of action, query, authority, domain, title, read_url");
}

Message read_message(const JsonField& item, bool is_new_input) {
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
      message.tool_calls.push_back(read_tool_call(call));
    }
    message.omit_eos = item["wo_eos"].boolean_or(false);
  } else if (message.role == Role::kTool) {
    message.tool_call_id = item["tool_call_id"].string_or("");
  } else if (message.role == Role::kSystem || message.role == Role::kDeveloper) {
    message.tools = read_tools(item["tools"]);
    const JsonField schema = item["response_format"];
    if (schema.present()) message.response_schema = read_schema(schema);
  }
  return message;
}

void read_messages(const JsonField& request, Conversation& conversation) {
  const std::vector<JsonField> items = request["messages"].items();
  if (items.empty()) request["messages"].refuse("must hold at least one message");
  std::vector<Message>& messages = conversation.messages;
  for (const JsonField& item : items) {
    // Clients put an image that a tool read in a user message after its result.
    const bool follows_result = !messages.empty() && messages.back().role == Role::kTool;
    messages.push_back(read_message(item, &item == &items.back() && !follows_result));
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
void read_thinking(const JsonField& request, Conversation& conversation) {
  const JsonField options = request["chat_template_kwargs"];
  std::optional<Effort> effort = Effort::kHigh;
  for (const JsonField& level : {options["reasoning_effort"], request["reasoning_effort"]}) {
    if (level.present()) effort = read_effort(level);
  }
  conversation.effort = effort.value_or(Effort::kLow);
  conversation.drop_thinking = options["drop_thinking"].boolean_or(true);

  bool& thinking = conversation.thinking;
  thinking = effort.has_value();
  thinking = options["enable_thinking"].boolean_or(thinking);
  thinking = options["thinking"].boolean_or(thinking);
  if (request["thinking"].present()) {
    thinking = choose<bool>(request["thinking"]["type"],
                            {{"enabled", true}, {"adaptive", true}, {"disabled", false}});
  }
}

void keep_allowed_tools(const JsonField& list, Conversation& conversation) {
  std::set<std::string> names;
  for (const Tool& tool : read_tools(list)) names.insert(tool.name);
  std::erase_if(conversation.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
}

void read_tool_choice(const JsonField& choice, Conversation& conversation) {
  if (choice.is_object()) {
    const JsonField allowed = choice["allowed_tools"];
    if (!allowed.present()) {
      const JsonField name = choice["function"]["name"];
      return require_tool(name.string(), name, conversation);
    }
    keep_allowed_tools(allowed["tools"], conversation);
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

}  // namespace

std::optional<Effort> read_effort(const JsonField& level) {
  return choose<std::optional<Effort>>(level, {{"none", std::nullopt},
                                               {"minimal", Effort::kLow},
                                               {"low", Effort::kLow},
                                               {"medium", Effort::kHigh},
                                               {"high", Effort::kHigh},
                                               {"xhigh", Effort::kMax},
                                               {"max", Effort::kMax},
                                               {"ultra", Effort::kMax}});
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

Conversation read_chat_request(const JsonField& request) {
  Conversation conversation;
  read_messages(request, conversation);
  read_thinking(request, conversation);
  conversation.tools = read_tools(request["tools"]);
  read_tool_choice(request["tool_choice"], conversation);
  conversation.parallel_tool_calls = request["parallel_tool_calls"].boolean_or(true);
  const JsonField format = request["response_format"];
  read_response_format(format, format["json_schema"], conversation);
  return conversation;
}

}  // namespace lockstep
