#pragma once

#include <string_view>

#include "lockstep/conversation.h"

namespace lockstep {

// Where the chat formats differ, apart from their long texts.
struct Dialect {
  // The names of the DSML tags, which directly follow the DSML token.
  std::string_view calls_tag;
  std::string_view invoke_tag;
  std::string_view parameter_tag;

  bool marks_system;        // System messages have a token, and a later one starts a turn.
  bool results_start_turn;  // Tool results alone make the reasoning before them old.
  bool numeric_effort;
  bool namespaces;       // A tool's name may be `namespace::name`.
  bool loose_arguments;  // A past call's arguments may be any value, or be encoded twice.
};

inline constexpr Dialect kV4Dialect = {.calls_tag = "tool_calls",
                                       .invoke_tag = "invoke",
                                       .parameter_tag = "parameter",
                                       .marks_system = false,
                                       .results_start_turn = true,
                                       .numeric_effort = false,
                                       .namespaces = false,
                                       .loose_arguments = false};

inline constexpr Dialect kV41Dialect = {.calls_tag = " calls",
                                        .invoke_tag = " invoke",
                                        .parameter_tag = " parameter",
                                        .marks_system = true,
                                        .results_start_turn = false,
                                        .numeric_effort = true,
                                        .namespaces = true,
                                        .loose_arguments = true};

constexpr const Dialect& dialect_of(ChatFormat format) {
  return format == ChatFormat::kV41 ? kV41Dialect : kV4Dialect;
}

}  // namespace lockstep
