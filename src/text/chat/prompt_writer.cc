#include "text/chat/prompt_writer.h"

#include "base/error.h"

namespace lockstep {

PromptWriter& PromptWriter::text(std::string_view plain) {
  const size_t fewest =
      tokens_.size() + (stretch_.size() + plain.size()) / tokenizer_.longest_token_bytes();
  if (fewest > most_tokens_) throw TooManyTokens{fewest};
  stretch_ += plain;
  return *this;
}

PromptWriter& PromptWriter::paragraph(std::string_view plain) {
  if (!stretch_.empty() && !plain.empty() && !plain.starts_with("\n\n")) {
    const std::string_view wanted = plain.starts_with('\n') ? "\n" : "\n\n";
    while (!stretch_.ends_with(wanted)) stretch_ += '\n';
  }
  return text(plain);
}

PromptWriter& PromptWriter::control(std::string_view name) {
  const std::optional<int32_t> token = tokenizer_.find(name);
  if (!token) {
    fail(
        "the chat format needs the token {}, which tokenizer.json lacks; use the one that came "
        "with the weights",
        name);
  }
  end_stretch();
  tokens_.push_back(*token);
  return *this;
}

PromptWriter& PromptWriter::markup(std::string_view trusted) {
  for (const int32_t token : tokenizer_.encode(trusted)) {
    if (tokenizer_.is_added(token)) {
      control(tokenizer_.bytes_of(token));
    } else {
      text(tokenizer_.bytes_of(token));
    }
  }
  return *this;
}

std::vector<int32_t> PromptWriter::finish() {
  end_stretch();
  return std::move(tokens_);
}

void PromptWriter::end_stretch() {
  const std::vector<int32_t> tokens = tokenizer_.encode_plain(stretch_);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  stretch_.clear();
}

}  // namespace lockstep
