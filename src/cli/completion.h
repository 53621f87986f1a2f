#pragma once

// Shell completion, from the same definitions as the help. It is a header so that CLI11, which is
// slow to compile, stays in one unit.

#include <CLI/CLI.hpp>
#include <span>

#include "cli/terminal.h"

namespace lockstep {

// The words that may follow `before`. None means a file's name, or free text.
inline std::vector<std::string> next_words(const CLI::App& app, std::span<const std::string> before,
                                           bool begun_flag) {
  std::vector<std::string> words;
  const CLI::App* command = &app;
  for (const CLI::App* each : app.get_subcommands({})) {
    if (before.empty()) words.push_back(each->get_name());
    if (!before.empty() && before.front() == each->get_name()) command = each;
  }
  for (const CLI::Option* option : command->get_options()) {
    const bool awaits_value = !before.empty() && option->get_items_expected_min() > 0 &&
                              (option->nonpositional() ? option->check_name(before.back())
                                                       : before.size() == 1 && !begun_flag);
    if (awaits_value) {
      // A type such as "auto|N" lists choices, and its capitals stand for other values.
      words = CLI::detail::split(option->get_type_name(), '|');
      std::erase_if(words, [](const std::string& word) { return word[0] < 'a'; });
      return words;
    }
    if (!begun_flag) continue;
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  return words;
}

// For the shell: prints what the last of the words may become, a line each.
inline void print_completions(const CLI::App& app, std::span<const std::string> words) {
  const std::string& begun = words.back();
  for (const std::string& word :
       next_words(app, words.first(words.size() - 1), begun.starts_with('-'))) {
    if (word.starts_with(begun)) print_now(word + "\n");
  }
}

}  // namespace lockstep
