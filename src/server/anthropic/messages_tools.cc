#include "server/anthropic/messages_tools.h"

#include <utility>

#include "base/error.h"
#include "text/chat/content_parts.h"
#include "text/chat/dialect.h"
#include "text/chat/tool_names.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// A tool that Anthropic defines and the client runs. Only its models know the parameters unaided.
struct AnthropicTool {
  std::string_view family;  // A type is this and a date.
  const char* description;
  const char* parameters;
};

constexpr AnthropicTool kAnthropicTools[] = {
    {"bash_",
     "Runs `command` in a bash session that keeps its state. `restart` starts a new session.",
     R"({"type": "object", "properties": {"command": {"type": "string"},
         "restart": {"type": "boolean"}}, "additionalProperties": false})"},
    {"text_editor_",
     "Reads and edits files. `view` shows a folder or a file, or the lines in `view_range`. "
     "`create` writes `file_text`. `str_replace` puts `new_str` for `old_str`, which must occur "
     "exactly once. `insert` adds text after the line `insert_line`; give it as both "
     "`insert_text` and `new_str`.",
     R"({"type": "object", "properties": {
         "command": {"enum": ["view", "create", "str_replace", "insert"]},
         "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
         "file_text": {"type": "string"}, "old_str": {"type": "string"},
         "new_str": {"type": "string"}, "insert_line": {"type": "integer"},
         "insert_text": {"type": "string"}},
         "required": ["command", "path"], "additionalProperties": false})"},
    {"memory_",
     "Keeps notes in files under /memories, which outlast this conversation. `view` shows `path`. "
     "`create` writes `file_text`. `str_replace` puts `new_str` for `old_str`. `insert` adds "
     "`insert_text` after the line `insert_line`. `delete` removes `path`. `rename` moves "
     "`old_path` to `new_path`.",
     R"({"type": "object", "properties": {
         "command": {"enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
         "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
         "file_text": {"type": "string"}, "old_str": {"type": "string"},
         "new_str": {"type": "string"}, "insert_line": {"type": "integer"},
         "insert_text": {"type": "string"}, "old_path": {"type": "string"},
         "new_path": {"type": "string"}}, "required": ["command"], "additionalProperties": false})"},
    {"wait_", "Waits until a tool that is still running has a result.",
     R"({"type": "object", "properties": {"timeout_seconds": {"type": "integer"}},
         "additionalProperties": false})"},
};

std::optional<Tool> read_anthropic_tool(const JsonField& declaration, std::string_view type) {
  if (type.starts_with("computer_") || type.starts_with("browser_")) {
    declaration["type"].refuse(fmt::format(
        "is \"{}\", whose results are images, but the model reads only text; remove the tool",
        excerpt(type)));
  }
  for (const AnthropicTool& known : kAnthropicTools) {
    if (!type.starts_with(known.family)) continue;
    Tool tool = read_tool(declaration, "input_schema");
    tool.description = known.description;
    tool.parameters = known.parameters;
    return tool;
  }
  return std::nullopt;
}

}  // namespace

MessagesTools::MessagesTools(const JsonField& declarations, const ChatSettings& settings)
    : settings_(settings), set_(settings) {
  bool lists_all = settings.skip_builtin_tools;
  for (const JsonField& item : declarations.items()) {
    // A hosted search never runs, so it would never load a tool.
    if (item["type"].string_or("").starts_with("tool_search_tool")) lists_all = true;
    std::optional<Tool> tool = read(item);
    if (tool && !set_.declare(std::move(*tool), item["defer_loading"].boolean_or(false))) {
      note_skipped("second tool of one name, of the type", item["type"].string_or("custom"));
    }
  }
  if (lists_all) set_.list_deferred();
}

std::optional<Tool> MessagesTools::read(const JsonField& declaration) const {
  const std::string type = declaration["type"].string_or("custom");
  std::optional<Tool> tool;
  if (type == "custom" || declaration["input_schema"].present()) {
    tool = read_tool(declaration, "input_schema");
  } else if (!settings_.skip_builtin_tools) {
    tool = read_anthropic_tool(declaration, type);
  }
  if (!tool) {
    note_skipped("tool", type);
    return tool;
  }
  for (const JsonField& example : declaration["input_examples"].items()) {
    append_paragraph("Example: " + example.python_json(), tool->description);
  }
  // This protocol has no field for a namespace, so one can only be part of the name.
  if (dialect_of(settings_.format).namespaces) qualify_tool(declaration["name"], {}, *tool);
  return tool;
}

std::string MessagesTools::change(const JsonField& block) {
  const std::string& type = block["type"].string();
  if (type == "tool_reference") return set_.load(block["tool_name"].string());
  const JsonField subject = block["tool"];
  const std::string& kind = subject["type"].string();
  if (kind == "tool_reference") {
    const std::string& name = subject["name"].string();
    return type == "tool_removal" ? set_.remove(name) : set_.load(name);
  }
  if (kind != "tool_definition") {
    note_skipped("tool", kind);
    return "";
  }
  std::optional<Tool> tool = read(subject["definition"]);
  return tool ? set_.load(std::move(*tool)) : "";
}

void MessagesTools::apply(const JsonField& choice, Conversation& conversation) {
  const std::string type = choice.present() ? choice["type"].string() : "auto";
  if (type == "tool") set_.insist_on(choice["name"].string());
  conversation.tools = set_.take();
  conversation.parallel_tool_calls = !choice["disable_parallel_tool_use"].boolean_or(false);
  if (type == "none") {
    allow_only_tools({}, settings_, conversation);
  } else if (type == "any") {
    require_any_tool(choice, conversation);
  } else if (type == "tool") {
    require_tool(choice["name"].string(), choice["name"], settings_, conversation);
  } else if (type != "auto") {
    choice["type"].refuse("must be one of auto, any, tool, none");
  }
}

}  // namespace lockstep
