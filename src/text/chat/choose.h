#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <utility>

#include "text/json_field.h"
#include "text/utf8.h"

namespace lockstep {

// The value that the field's word stands for.
template <typename T>
T choose(const JsonField& field, std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (field.string() == name) return value;
    names.append(names.empty() ? "" : ", ").append(name);
  }
  field.refuse(fmt::format("must be one of {}, not \"{}\"", names, excerpt(field.string())));
}

}  // namespace lockstep
