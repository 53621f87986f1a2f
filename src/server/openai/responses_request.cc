#include <algorithm>
#include <set>

#include "base/error.h"
#include "server/fields.h"
#include "server/openai/responses.h"
#include "text/chat/chat_request.h"
#include "text/chat/dialect.h"
#include "text/chat/tool_names.h"

namespace lockstep {
namespace {

constexpr std::string_view kStateless =
    "needs stored state, which this server does not keep; "
    "send the whole conversation as `input`";

// For a format without namespaces.
std::string flat_name(const std::string& name_space, const std::string& name) {
  return name_space.empty() || name_space.ends_with("__") ? name_space + name
                                                          : name_space + "__" + name;
}

// It is repeated in the name of each of its tools.
std::string read_namespace_name(const JsonField& tool) {
  constexpr size_t kMaxLength = 256;
  std::string name = read_tool(tool, "parameters").name;
  if (name.size() > kMaxLength) {
    tool["name"].refuse(fmt::format("must be at most {} bytes long", kMaxLength));
  }
  return name;
}

std::string item_text(const JsonField& content, bool is_new_input) {
  if (!content.present() || content.is_string()) return content.string_or("");
  if (!content.is_array()) content.refuse("must be a string or an array of parts");
  std::string text;
  for (const JsonField& part : content.items()) {
    const std::string type = part["type"].string();
    if (type == "text" || type.ends_with("_text")) {
      append_paragraph(part["text"].string(), text);
    } else if (type == "refusal") {
      append_paragraph(part["refusal"].string(), text);
    } else {
      append_paragraph(unreadable_part(part, is_new_input), text);
    }
  }
  return text;
}

std::string reasoning_of(const JsonField& item) {
  if (std::string text = item_text(item["content"], false); !text.empty()) return text;
  const std::string carried = item["encrypted_content"].string_or("");
  if (carried.starts_with(kReasoningMark)) return carried.substr(kReasoningMark.size());
  return item_text(item["summary"], false);
}

// The grammar of a custom tool is shown to the model, and not enforced.
void make_custom(const JsonField& format, Tool& tool) {
  if (format["definition"].present()) {
    append_paragraph(fmt::format("`{}` must follow this {} grammar:\n{}", kCustomInput,
                                 format["syntax"].string_or("lark"), format["definition"].string()),
                     tool.description);
  }
  tool.parameters =
      fmt::format(R"({{"type": "object", "properties": {{"{0}": {{"type": "string"}}}}, )"
                  R"("required": ["{0}"], "additionalProperties": false}})",
                  kCustomInput);
}

class ResponsesReader {
 public:
  ResponsesReader(const JsonField& request, ChatFormat format) : format_(format) {
    for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
      if (request[name].present()) request[name].refuse(kStateless);
    }
    if (request["background"].boolean_or(false)) request["background"].refuse(kStateless);

    read_tools(request["tools"]);
    add_instructions(request["instructions"].string_or(""));
    read_input(request["input"]);
    read_tool_choice(request["tool_choice"]);
    conversation.parallel_tool_calls = request["parallel_tool_calls"].boolean_or(true);
    conversation.thinking = read_effort(request["reasoning"]["effort"], format, conversation);
    conversation.drop_thinking = request["reasoning"]["context"].string_or("auto") != "all_turns";
    read_response_format(request["text"]["format"], request["text"]["format"], conversation);
  }

  Conversation conversation;
  std::map<std::string, DeclaredTool> declared;

 private:
  bool has_namespaces() const { return dialect_of(format_).namespaces; }

  // Of a call or a choice: the name that the model knows.
  std::string flat_name_in(const JsonField& item) const {
    if (has_namespaces())
      return qualified_name(item["name"], read_namespace(item["namespace"]).name);
    return flat_name(item["namespace"].string_or(""), item["name"].string());
  }

  // Skips the kinds that only a hosted service can run, such as `web_search`.
  void read_tools(const JsonField& list, const Namespace& group = {}) {
    for (const JsonField& item : list.items()) {
      const std::string type = item["type"].string_or("function");
      if (type == "namespace") {
        if (!group.name.empty()) item.refuse("is a namespace within another; put it at the top");
        read_tools(item["tools"], read_group(item));
      } else if (type == "function" || type == "custom") {
        add_tool(item, type == "custom", group);
      }
    }
  }

  Namespace read_group(const JsonField& item) {
    const std::string name = read_namespace_name(item);
    if (!has_namespaces()) return {name};
    // Each tool repeats the description, so a small request could fill the memory.
    constexpr size_t kMaxRepeatedBytes = 16 << 20;
    Namespace group = read_namespace(item);
    repeated_bytes_ += group.description.size() * item["tools"].size();
    if (repeated_bytes_ > kMaxRepeatedBytes) {
      item["description"].refuse(
          "is too long to be repeated for each tool in the prompt; shorten it");
    }
    return group;
  }

  void add_tool(const JsonField& item, bool custom, const Namespace& group) {
    Tool tool = read_tool(item, "parameters");
    if (custom) make_custom(item["format"], tool);
    DeclaredTool original{tool.name, group.name, custom};
    if (has_namespaces()) {
      const Namespace own = read_namespace(item["namespace"]);
      if (!own.name.empty() && !group.name.empty() && own.name != group.name) {
        item["namespace"].refuse("disagrees with the namespace that holds the tool; remove it");
      }
      const Namespace& name_space = group.name.empty() ? own : group;
      original.name_space = name_space.name;
      qualify_tool(item["name"], name_space, tool);
    } else {
      tool.name = flat_name(group.name, tool.name);
    }
    if (declared.emplace(tool.name, original).second) conversation.tools.push_back(std::move(tool));
  }

  void read_tool_choice(const JsonField& choice) {
    std::string mode = choice.is_object() ? choice["type"].string() : choice.string_or("auto");
    if (mode == "function" || mode == "custom") {
      return require_tool(flat_name_in(choice), choice["name"], conversation);
    }
    if (mode == "allowed_tools") {
      std::set<std::string> allowed;
      for (const JsonField& tool : choice["tools"].items()) {
        if (tool["name"].present()) allowed.insert(flat_name_in(tool));
      }
      std::erase_if(conversation.tools,
                    [&](const Tool& tool) { return !allowed.contains(tool.name); });
      mode = choice["mode"].string_or("auto");
    }
    if (mode == "none") {
      conversation.tools.clear();
    } else if (mode == "required") {
      require_any_tool(choice, conversation);
    } else if (mode != "auto") {
      choice.refuse("must be none, auto, required, or name a function or a custom tool");
    }
  }

  void read_input(const JsonField& input) {
    if (input.is_string()) return conversation.messages.push_back({Role::kUser, input.string()});
    if (!input.is_array()) input.refuse("must be a string or an array of items");
    const std::vector<JsonField> items = input.items();
    for (const JsonField& item : items) read_item(item, &item == &items.back());
    if (items.empty() || conversation.messages.empty()) input.refuse("must hold a message");
    continue_last_answer(conversation);
  }

  // Skips the records of hosted tools.
  void read_item(const JsonField& item, bool is_last) {
    const bool only_id = item["id"].present() && !item["role"].present();
    const std::string type = item["type"].string_or(only_id ? "item_reference" : "message");
    if (type == "message") {
      read_message(item, is_last);
    } else if (type == "reasoning") {
      append_paragraph(reasoning_of(item), assistant_message(conversation).reasoning);
    } else if (type == "function_call") {
      add_call(item, item["arguments"].string_or("{}"));
    } else if (type == "custom_tool_call") {
      add_call(item, json_object({{kCustomInput, item["input"].string_or("")}}).text());
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      conversation.messages.push_back({.role = Role::kTool,
                                       .content = item_text(item["output"], false),
                                       .tool_call_id = item["call_id"].string_or("")});
    } else if (type == "additional_tools") {
      read_tools(item["tools"]);
    } else if (type == "item_reference") {
      item.refuse(kStateless);
    }
  }

  void read_message(const JsonField& item, bool is_last) {
    const std::string role = item["role"].string();
    std::string text = item_text(item["content"], is_last);
    if (role == "user") {
      conversation.messages.push_back({Role::kUser, std::move(text)});
    } else if (role == "assistant") {
      append_paragraph(text, assistant_message(conversation).content);
    } else if (role == "system" || role == "developer") {
      add_instructions(text);
    } else {
      item["role"].refuse("must be one of user, assistant, system, developer");
    }
  }

  void add_instructions(std::string_view text) {
    if (text.empty()) return;
    std::vector<Message>& messages = conversation.messages;
    if (messages.empty() || messages.back().role != Role::kSystem) {
      messages.push_back({Role::kSystem});
    }
    append_paragraph(text, messages.back().content);
  }

  void add_call(const JsonField& item, std::string arguments) {
    ToolCall call{item["call_id"].string_or(""), flat_name_in(item), std::move(arguments)};
    assistant_message(conversation).tool_calls.push_back(std::move(call));
  }

  const ChatFormat format_;
  size_t repeated_bytes_ = 0;
};

JsonText echo_of(const JsonField& request, const ServedModel& model, const Sampling& sampling) {
  const auto given_or = [&](const char* name, const JsonText& fallback) {
    const JsonField field = request[name];
    return JsonMember{name, field.present() ? JsonText::verbatim(field.python_json()) : fallback};
  };
  return json_object({{"model", model.name},
                      given_or("instructions", nullptr),
                      given_or("max_output_tokens", nullptr),
                      given_or("metadata", json_object()),
                      given_or("reasoning", nullptr),
                      given_or("temperature", sampling.temperature),
                      given_or("text", json_object({{"format", json_object({{"type", "text"}})}})),
                      given_or("tool_choice", "auto"),
                      given_or("tools", json_array()),
                      given_or("top_p", sampling.top_p),
                      given_or("parallel_tool_calls", true),
                      {"previous_response_id", nullptr},
                      {"store", false},
                      {"truncation", "disabled"}});
}

bool includes(const JsonField& request, std::string_view extra) {
  return std::ranges::any_of(request["include"].items(),
                             [&](const JsonField& name) { return name.string() == extra; });
}

}  // namespace

Conversation read_responses_request(const JsonField& request, ChatFormat format) {
  return ResponsesReader(request, format).conversation;
}

Job responses_job(const JsonField& request, const ServedModel& model) {
  ResponsesReader reader(request, model.engine.info().chat_format);
  Job job;
  job.stream = request["stream"].boolean_or(false);
  job.requests.push_back(
      conversation_request(std::move(reader.conversation), request, model.engine.info()));
  Sampling& sampling = job.requests.front().sampling;
  if (const auto limit = read_token_limit(request["max_output_tokens"], 1)) {
    sampling.max_tokens = limit;
  }
  const int top = read_integer(request["top_logprobs"], 0, kMaxTopLogprobs).value_or(0);
  if (top > 0 || includes(request, "message.output_text.logprobs")) sampling.logprobs = top;
  job.writer = make_responses_writer({echo_of(request, model, sampling), std::move(reader.declared),
                                      includes(request, "reasoning.encrypted_content"),
                                      sampling.logprobs ? &model.engine : nullptr});
  return job;
}

}  // namespace lockstep
