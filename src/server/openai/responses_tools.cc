#include "server/openai/responses_tools.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "server/openai/builtin_tools.h"
#include "text/chat/content_parts.h"
#include "text/chat/dialect.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// A namespace stands for many tools, so a small request could fill the memory.
constexpr size_t kMaxRepeatedBytes = 16 << 20;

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

bool needs_eyes(const JsonField& tool, std::string_view type) {
  return type.starts_with("computer") ||
         (type == "video_read" && tool["execution"].string_or("") == "client");
}

}  // namespace

bool ResponsesTools::has_namespaces() const { return dialect_of(settings_.format).namespaces; }

std::string ResponsesTools::flat_name_in(const JsonField& item) const {
  if (has_namespaces()) return qualified_name(item["name"], read_namespace(item["namespace"]).name);
  return flat_name(item["namespace"].string_or(""), item["name"].string());
}

void ResponsesTools::declare(const JsonField& list) {
  for (const JsonField& item : list.items()) read(item, {}, nullptr);
}

std::string ResponsesTools::load(const JsonField& list) {
  std::string text;
  for (const JsonField& item : list.items()) read(item, {}, &text);
  return text.empty() ? "No tools were found." : text;
}

std::string ResponsesTools::update(const JsonField& changes) {
  std::string text;
  if (changes["replace"].present()) {
    for (const auto& [name, tool] : declared_) {
      repeated_bytes_ += name.size();
      set_.remove(name);
    }
    if (repeated_bytes_ > kMaxRepeatedBytes) changes.refuse("comes too often; send fewer updates");
    text = "From now on, only the following tools are available.";
  }
  for (const JsonField& reference : changes["remove"].items()) {
    for (const std::string& name : names_in(reference)) append_paragraph(set_.remove(name), text);
  }
  for (const char* key : {"replace", "add"}) {
    for (const JsonField& entry : changes[key].items()) {
      if (entry["definition"].present()) {
        read(entry["definition"], {}, &text);
        continue;
      }
      for (const std::string& name : names_in(entry["reference"])) {
        append_paragraph(set_.load(name), text);
      }
    }
  }
  return text;
}

// None for a hosted tool.
std::vector<std::string> ResponsesTools::names_in(const JsonField& reference) {
  const std::string type = reference["type"].string_or("function");
  if (is_builtin_tool(type)) return {type};
  if (type == "function" || type == "custom") return {flat_name_in(reference)};
  if (type != "namespace") return {};
  const std::vector<std::string>& names = by_namespace_[reference["name"].string()];
  for (const std::string& name : names) repeated_bytes_ += name.size();
  if (repeated_bytes_ > kMaxRepeatedBytes) reference.refuse("is named too often; name it once");
  return names;
}

void ResponsesTools::read(const JsonField& item, const Namespace& group, std::string* loaded) {
  const std::string type = item["type"].string_or("function");
  if (type == "namespace") {
    if (!group.name.empty()) item.refuse("is a namespace within another; put it at the top");
    const Namespace inner = read_group(item);
    for (const JsonField& tool : item["tools"].items()) read(tool, inner, loaded);
    return;
  }
  if (type == "function" || type == "custom") {
    return read_function(item, type == "custom", group, loaded);
  }
  if (!settings_.skip_builtin_tools) {
    if (needs_eyes(item, type)) {
      item["type"].refuse(fmt::format(
          "is \"{}\", whose results are images, but the model reads only text; remove the tool",
          excerpt(type)));
    }
    if (std::optional<Tool> tool = is_builtin_tool(type) ? read_builtin_tool(item) : std::nullopt) {
      client_searches_ = client_searches_ || type == "tool_search";
      return add(std::move(*tool), {.name = type, .builtin = true}, false, loaded);
    }
  }
  note_skipped("tool", type);
}

Namespace ResponsesTools::read_group(const JsonField& item) {
  const std::string name = read_namespace_name(item);
  Namespace group =
      has_namespaces() ? read_namespace(item) : Namespace{name, item["description"].string_or("")};
  repeated_bytes_ += group.description.size() * item["tools"].size();
  if (repeated_bytes_ > kMaxRepeatedBytes) {
    item["description"].refuse(
        "is too long to be repeated for each tool in the prompt; shorten it");
  }
  return group;
}

void ResponsesTools::read_function(const JsonField& item, bool custom, const Namespace& group,
                                   std::string* loaded) {
  Tool tool = read_tool(item, "parameters");
  if (custom) make_custom(item["format"], tool);
  if (item["output_schema"].present()) {
    append_paragraph("Its result has this schema: " + item["output_schema"].python_json(),
                     tool.description);
  }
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
    if (!group.description.empty()) tool.description.insert(0, group.description + "\n");
  }
  add(std::move(tool), original, item["defer_loading"].boolean_or(false), loaded);
}

void ResponsesTools::add(Tool tool, const DeclaredTool& original, bool deferred,
                         std::string* loaded) {
  if (declared_.emplace(tool.name, original).second) {
    by_namespace_[original.name_space].push_back(tool.name);
  }
  if (loaded != nullptr) {
    append_paragraph(set_.load(std::move(tool)), *loaded);
  } else if (const std::string name = tool.name; !set_.declare(std::move(tool), deferred)) {
    if (!deferred) set_.insist_on(name);
    note_skipped("second tool of one name, of the type", original.custom ? "custom" : "function");
  }
}

void ResponsesTools::apply(const JsonField& choice, ResponsesInput& input) {
  if (!client_searches_) set_.list_deferred();
  std::string mode = choice.is_object() ? choice["type"].string() : choice.string_or("auto");
  std::optional<std::set<std::string>> allowed;
  const auto allow = [&](const JsonField& reference) {
    if (!allowed) allowed.emplace();
    for (const std::string& name : names_in(reference)) allowed->insert(name);
  };
  const bool names_one =
      choice.is_object() && (mode == "function" || mode == "custom" || is_builtin_tool(mode));
  if (names_one) {
    allow(choice);
    set_.insist_on(names_in(choice).front());
    mode = "required";
  } else if (mode == "allowed_tools") {
    allowed.emplace();
    for (const JsonField& tool : choice["tools"].items()) allow(tool);
    mode = choice["mode"].string_or("auto");
  }
  if (mode == "none") {
    allowed.emplace();
  } else if (mode != "auto" && mode != "required") {
    choice.refuse(
        fmt::format("must be none, auto, required, or name a tool that the client runs, not \"{}\"",
                    excerpt(mode)));
  }

  Conversation& conversation = input.conversation;
  conversation.tools = set_.take();
  input.tools = std::move(declared_);
  if (allowed) allow_only_tools(*allowed, settings_, conversation);
  if (mode == "required") {
    require_any_tool(names_one && choice["name"].present() ? choice["name"] : choice, conversation);
  }
}

}  // namespace lockstep
