#pragma once

#include <fmt/format.h>

#include <utility>

#include "lockstep/error.h"

namespace lockstep {

// Throws an Error. Say what is wrong and where, then what to do about it.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace lockstep
