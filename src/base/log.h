#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace lockstep {

// Writes one line to standard error, through the spdlog logger named "lockstep". A program that
// registers its own logger of that name first receives the lines instead.
void write_log(bool warning, std::string_view line);

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(false, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  write_log(true, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace lockstep
