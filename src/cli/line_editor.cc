#include "cli/line_editor.h"

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <iostream>
#include <string_view>

#include "cli/terminal.h"

namespace lockstep {
namespace {

constexpr int kRememberedLines = 1000;

const char* prompt(EditLine* /*editor*/) { return "> "; }

}  // namespace

LineEditor::LineEditor() {
  if (::isatty(STDIN_FILENO) == 0 || ::isatty(STDOUT_FILENO) == 0) return;
  // Outside a UTF-8 locale libedit drops every byte above ASCII.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(::nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
  history_ = history_init();
  HistEvent event;
  ::history(history_, &event, H_SETSIZE, kRememberedLines);
  editor_ = el_init("lockstep", stdin, stdout, stderr);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_PROMPT, prompt);
  el_set(editor_, EL_HIST, ::history, history_);
  el_set(editor_, EL_SIGNAL, 1);
}

LineEditor::~LineEditor() {
  if (editor_ == nullptr) return;
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineEditor::read() {
  std::string line;
  if (editor_ == nullptr) {
    if (!std::getline(std::cin, line)) return std::nullopt;
  } else {
    int count = 0;
    const char* read = el_gets(editor_, &count);
    if (read == nullptr) {
      const bool by_signal = count < 0 && errno == EINTR;
      print_now("\n");
      return by_signal ? std::optional(line) : std::nullopt;
    }
    line = read;
  }
  line.erase(line.find_last_not_of("\r\n") + 1);
  HistEvent event;
  if (history_ != nullptr && !line.empty()) ::history(history_, &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace lockstep
