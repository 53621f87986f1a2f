#pragma once

// V4.1's namespaces. The model knows a tool in one as `namespace::name`.

#include <string>
#include <string_view>

#include "lockstep/conversation.h"
#include "text/json_field.h"

namespace lockstep {

inline constexpr std::string_view kNamespaceSeparator = "::";

// An empty name stands for none.
struct Namespace {
  std::string name{};
  std::string description{};
};

// `field` is absent, a name, or an object with `name` and `description`.
Namespace read_namespace(const JsonField& field);
// The `namespace` beside or inside the `function` of a tool, a call or a choice. A format without
// namespaces ignores it.
Namespace namespace_in(const JsonField& item, ChatFormat format);

// `name` may start with its namespace already, but with no other.
std::string qualified_name(const JsonField& name, const std::string& name_space);
// Gives a tool the name and the description that the model sees. `name` is the tool's field.
void qualify_tool(const JsonField& name, const Namespace& name_space, Tool& tool);

}  // namespace lockstep
