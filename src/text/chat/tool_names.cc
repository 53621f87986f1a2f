#include "text/chat/tool_names.h"

#include "base/error.h"
#include "text/chat/dialect.h"
#include "text/utf8.h"

namespace lockstep {

Namespace read_namespace(const JsonField& field) {
  if (!field.present()) return {};
  if (!field.is_object() && !field.is_string()) {
    field.refuse("must be a name, or an object with `name` and `description`");
  }
  const JsonField name = field.is_object() ? field["name"] : field;
  const std::string& text = name.string();
  if (text.find_first_of("\"\n") != std::string::npos ||
      text.find(kNamespaceSeparator) != std::string::npos) {
    name.refuse("must not hold `::`, a quote or a line break");
  }
  return {text, field.is_object() ? field["description"].string_or("") : ""};
}

Namespace namespace_in(const JsonField& item, ChatFormat format) {
  if (!dialect_of(format).namespaces) return {};
  Namespace outer = read_namespace(item["namespace"]);
  const JsonField field = item["function"]["namespace"];
  Namespace inner = read_namespace(field);
  if (inner.name.empty()) return outer;
  if (!outer.name.empty() && outer.name != inner.name) {
    field.refuse(fmt::format("disagrees with the namespace \"{}\" beside `function`; send one",
                             excerpt(outer.name)));
  }
  if (!outer.description.empty()) inner.description = outer.description;
  return inner;
}

std::string qualified_name(const JsonField& name, const std::string& name_space) {
  const std::string& text = name.string();
  if (name_space.empty()) return text;
  const size_t end = text.find(kNamespaceSeparator);
  if (end == std::string::npos) return fmt::format("{}{}{}", name_space, kNamespaceSeparator, text);
  if (text.compare(0, end, name_space) != 0) {
    name.refuse(fmt::format("starts with another namespace than \"{}\"; send one of the two",
                            excerpt(name_space)));
  }
  return text;
}

void qualify_tool(const JsonField& name, const Namespace& name_space, Tool& tool) {
  tool.name = qualified_name(name, name_space.name);
  if (tool.name.find(kNamespaceSeparator) != tool.name.rfind(kNamespaceSeparator)) {
    name.refuse("gives a name with `::` twice, but namespaces do not nest; rename the tool");
  }
  if (!name_space.description.empty()) tool.description.insert(0, name_space.description + "\n");
}

}  // namespace lockstep
