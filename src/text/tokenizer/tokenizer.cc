#include "text/tokenizer/tokenizer.h"

#include "base/error.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

void check_utf8(std::string_view text) {
  const size_t offset = find_invalid_utf8(text);
  if (offset != std::string_view::npos) {
    fail("the text is not valid UTF-8 at byte {}; convert it to UTF-8", offset);
  }
}

// Cuts out the added tokens of each pass in turn, and encodes what is left between them.
void append_tokens(const TokenizerFile& file, std::span<const TokenNames> passes,
                   std::string_view text, std::vector<int32_t>& tokens) {
  if (passes.empty()) {
    file.encoder.encode(file.pre_tokenizer.split(text), tokens);
    return;
  }
  while (const std::optional<TokenNames::Match> match = passes.front().search(text)) {
    append_tokens(file, passes.subspan(1), text.substr(0, match->offset), tokens);
    tokens.push_back(match->token);
    text.remove_prefix(match->offset + match->length);
  }
  append_tokens(file, passes.subspan(1), text, tokens);
}

}  // namespace

Tokenizer::Tokenizer(const TextFile& tokenizer_json)
    : file_(std::make_shared<TokenizerFile>(read_tokenizer_file(tokenizer_json))) {
  for (int32_t token = 0; token < size(); ++token)
    longest_token_bytes_ = std::max(longest_token_bytes_, bytes_of(token).size());
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  check_utf8(text);
  std::vector<int32_t> tokens;
  append_tokens(*file_, file_->added, text, tokens);
  return tokens;
}

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const {
  check_utf8(text);
  std::vector<int32_t> tokens;
  append_tokens(*file_, {}, text, tokens);
  return tokens;
}

std::string_view Tokenizer::bytes_of(int32_t token) const {
  if (token < 0 || token >= size()) return {};
  return file_->bytes[token];
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string bytes;
  for (const int32_t token : tokens) bytes += bytes_of(token);
  std::string text;
  if (append_whole_characters(bytes, text) < bytes.size()) text += kReplacementCharacter;
  return text;
}

std::optional<int32_t> Tokenizer::find(std::string_view added_token) const {
  for (const TokenNames& names : file_->added) {
    const std::optional<TokenNames::Match> match = names.search(added_token);
    if (match && match->length == added_token.size()) return match->token;
  }
  return std::nullopt;
}

bool Tokenizer::is_added(int32_t token) const {
  return token >= 0 && token < size() && file_->is_added[token];
}

int Tokenizer::size() const { return static_cast<int>(file_->bytes.size()); }

std::span<const std::string> Tokenizer::token_names() const { return file_->names; }

}  // namespace lockstep
