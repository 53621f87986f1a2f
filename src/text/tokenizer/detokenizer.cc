#include "text/tokenizer/detokenizer.h"

#include "text/utf8.h"

namespace lockstep {

std::string Detokenizer::push(int32_t token) {
  unfinished_ += tokenizer_->bytes_of(token);
  std::string text;
  unfinished_.erase(0, append_whole_characters(unfinished_, text));
  return text;
}

std::string Detokenizer::finish() {
  if (unfinished_.empty()) return "";
  unfinished_.clear();
  return std::string(kReplacementCharacter);
}

}  // namespace lockstep
