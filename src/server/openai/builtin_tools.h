#pragma once

// The tools that OpenAI defines and the client runs: `local_shell`, `shell`, `apply_patch` and
// `tool_search`. The model knows each as a function that has the type for its name.

#include <optional>
#include <string>
#include <string_view>

#include "lockstep/conversation.h"
#include "server/json_text.h"
#include "text/json_field.h"

namespace lockstep {

bool is_builtin_tool(std::string_view type);
// Empty if the declaration puts it on OpenAI's side.
std::optional<Tool> read_builtin_tool(const JsonField& declaration);

// Between the function's arguments and the fields of a `TYPE_call` item.
std::string read_builtin_arguments(std::string_view type, const JsonField& call);
void add_builtin_fields(std::string_view type, const std::string& arguments, JsonText& call);
// The text of a `shell_call_output` or an `apply_patch_call_output`.
std::string read_builtin_output(std::string_view type, const JsonField& item);

}  // namespace lockstep
