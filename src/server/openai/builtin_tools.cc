#include "server/openai/builtin_tools.h"

#include <algorithm>

#include "base/error.h"
#include "text/chat/content_parts.h"
#include "text/chat/tool_set.h"

namespace lockstep {
namespace {

struct OpenAiTool {
  std::string_view type;
  const char* arguments_key;  // in a call's item
  const char* description;
  const char* parameters;
};

constexpr OpenAiTool kOpenAiTools[] = {
    {"local_shell", "action",
     "Runs a program on the user's machine. `command` is the program and its arguments.",
     R"({"type": "object", "properties": {
         "command": {"type": "array", "items": {"type": "string"}},
         "working_directory": {"type": "string"}, "timeout_ms": {"type": "integer"},
         "env": {"type": "object", "additionalProperties": {"type": "string"}}},
         "required": ["command"], "additionalProperties": false})"},
    {"shell", "action", "Runs shell command lines on the user's machine, one after another.",
     R"({"type": "object", "properties": {
         "commands": {"type": "array", "items": {"type": "string"}},
         "timeout_ms": {"type": "integer"}, "max_output_length": {"type": "integer"}},
         "required": ["commands"], "additionalProperties": false})"},
    {"apply_patch", "operation",
     "Creates, updates or deletes one file. To create, `diff` has each line after a `+`. To "
     "update, it has hunks: a line `@@`, then lines that start with a space (unchanged, about "
     "three around each change), `-` (removed) or `+` (added), with no file headers or line "
     "numbers. To delete, leave `diff` out.",
     R"({"type": "object", "properties": {
         "type": {"enum": ["create_file", "update_file", "delete_file"]},
         "path": {"type": "string"}, "diff": {"type": "string"}},
         "required": ["type", "path"], "additionalProperties": false})"},
    {"tool_search", "arguments", "Finds further tools, which can then be called.",
     R"({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]})"},
};

const OpenAiTool& openai_tool(std::string_view type) {
  return *std::ranges::find(kOpenAiTools, type, &OpenAiTool::type);
}

std::string shell_output(const JsonField& item) {
  std::string text;
  for (const JsonField& result : item["output"].items()) {
    append_paragraph(result["stdout"].string_or(""), text);
    append_paragraph(result["stderr"].string_or(""), text);
    const JsonField outcome = result["outcome"];
    append_paragraph(outcome["type"].string_or("exit") == "timeout"
                         ? "Timed out"
                         : "Exit code: " + outcome["exit_code"].python_json(),
                     text);
  }
  return text;
}

}  // namespace

bool is_builtin_tool(std::string_view type) {
  return std::ranges::count(kOpenAiTools, type, &OpenAiTool::type) > 0;
}

std::optional<Tool> read_builtin_tool(const JsonField& declaration) {
  const std::string& type = declaration["type"].string();
  const JsonField environment = declaration["environment"];
  if (environment["type"].string_or("local") != "local") return std::nullopt;
  if (type == "tool_search" && declaration["execution"].string_or("server") != "client") {
    return std::nullopt;
  }
  const OpenAiTool& known = openai_tool(type);
  Tool tool{type, declaration["description"].string_or(known.description), known.parameters};
  if (declaration["parameters"].present()) tool.parameters = read_schema(declaration["parameters"]);
  for (const JsonField& skill : environment["skills"].items()) {
    append_paragraph(fmt::format("The skill {} is in {}: {}", skill["name"].string_or(""),
                                 skill["path"].string_or(""), skill["description"].string_or("")),
                     tool.description);
  }
  return tool;
}

// Leaves out what add_builtin_fields() added, so that the prompt repeats what the model wrote.
std::string read_builtin_arguments(std::string_view type, const JsonField& call) {
  const JsonField given = call[openai_tool(type).arguments_key];
  if (given.is_string()) return given.string();
  JsonText arguments = json_object();
  for (const auto& [key, value] : given.members()) {
    const bool added =
        type == "local_shell" && (key == "type" || (key == "env" && value.size() == 0));
    if (value.present() && !added) arguments.add(key, JsonText::verbatim(value.python_json()));
  }
  return arguments.text();
}

void add_builtin_fields(std::string_view type, const std::string& arguments, JsonText& call) {
  const JsonDocument document(arguments, "a tool call");
  const JsonField given = document.root();
  JsonText value = with_defaults(given, {});
  if (type == "local_shell") {
    value = with_defaults(given, {{"type", "exec"}, {"env", json_object()}});
  } else if (type == "shell") {
    value = with_defaults(given, {{"timeout_ms", nullptr}, {"max_output_length", nullptr}});
    call.add("environment", nullptr);
  } else if (type == "tool_search") {
    call.add("execution", "client");
  } else if (given["type"].python_json() != R"("delete_file")") {
    value = with_defaults(given, {{"diff", ""}});
  }
  call.add(openai_tool(type).arguments_key, value);
}

std::string read_builtin_output(std::string_view type, const JsonField& item) {
  if (item["output"].is_array()) return shell_output(item);
  std::string text = type == "apply_patch" ? item["status"].string_or("") : "";
  append_paragraph(item["output"].string_or(""), text);
  return text;
}

}  // namespace lockstep
