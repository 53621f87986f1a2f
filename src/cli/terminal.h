#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "lockstep/request.h"

namespace lockstep {

// Writes to standard output at once. Throws if that fails, as when a pipe has been closed.
void print_now(std::string_view text);

// Draws a bar on standard error, or a line for each tenth where that is no terminal. Work that
// takes less than a moment shows nothing.
std::function<void(uint64_t done, uint64_t total)> progress_bar(std::string label);

// Prints a reply as it arrives. On a terminal, reasoning is dimmed and the model's control
// characters are made visible; elsewhere reasoning stands between <think> tags.
class ReplyPrinter {
 public:
  void print(const Reply& part);
  // Ends the line.
  void finish();

 private:
  void set_reasoning(bool reasoning);

  bool in_reasoning_ = false;
};

// One line about a finished reply: its sizes, its speed, and what the cache and the drafts gave.
std::string describe_speed(const Usage& usage);

}  // namespace lockstep
