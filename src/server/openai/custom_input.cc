#include "server/openai/custom_input.h"

#include "text/chat/tool_set.h"

namespace lockstep {

std::string custom_input(const std::string& arguments) {
  const JsonDocument document(arguments, "a tool call");
  const JsonField input = document.root()[kCustomInput];
  return input.is_string() ? input.string() : arguments;
}

// No part ends within an escape.
std::string CustomInputReader::push(const CallPart& part) {
  static const std::string start = std::string("{\"") + kCustomInput + "\": \"";
  arguments_ += part.arguments;
  if (taken_ == 0) {
    if (part.last) return custom_input(arguments_);
    if (!arguments_.starts_with(start)) return "";
    taken_ = start.size();
  }
  size_t end = taken_;
  while (end < arguments_.size() && arguments_[end] != '"') end += arguments_[end] == '\\' ? 2 : 1;
  const JsonDocument text('"' + arguments_.substr(taken_, end - taken_) + '"', "a tool call");
  taken_ = end;
  return text.root().string();
}

}  // namespace lockstep
