#include "text/grammar/token_trie.h"

#include <utility>

#include "base/integers.h"
#include "text/chat/dsml_reader.h"
#include "text/control_tokens.h"
#include "text/grammar/json_scanners.h"

namespace lockstep {

TokenTrie::TokenTrie(Tokenizer tokenizer, int vocab_size)
    : tokenizer_(std::move(tokenizer)),
      dsml_token_(tokenizer_.find(kDsmlToken)),
      plain_masks_(kMaxPlainLength + 1, TokenMask(ceil_div(vocab_size, 32))) {
  std::vector<std::pair<std::string_view, int32_t>> sorted;
  for (int32_t token = 0; token < tokenizer_.size(); ++token) {
    if (!spelling_of(token).empty()) sorted.emplace_back(spelling_of(token), token);
  }
  std::ranges::sort(sorted);
  std::vector<int32_t> all;
  std::vector<int32_t> not_plain;
  for (const auto& [bytes, token] : sorted) {
    all.push_back(token);
    const int length = plain_length(bytes);
    if (length == 0) not_plain.push_back(token);
    for (int room = length; length > 0 && room <= kMaxPlainLength; ++room) {
      set_bit(plain_masks_[room], token);
    }
  }
  all_ = build(all);
  not_plain_ = build(not_plain);
}

int TokenTrie::plain_length(std::string_view bytes) {
  StringScanner scanner;
  int length = 0;
  for (const char byte : bytes) {
    if (scanner.between_characters()) ++length;
    if (byte == '"' || byte == '\\' || byte == '<' || !scanner.push(byte)) return 0;
  }
  return length <= kMaxPlainLength ? length : 0;
}

std::string_view TokenTrie::spelling_of(int32_t token) const {
  if (token == dsml_token_) return {&kDsmlMark, 1};
  const std::string_view bytes = tokenizer_.bytes_of(token);
  if (tokenizer_.is_added(token) || bytes.find(kDsmlMark) != std::string_view::npos) return {};
  return bytes;
}

std::vector<TokenTrie::Node> TokenTrie::build(const std::vector<int32_t>& sorted_tokens) const {
  std::vector<Node> nodes;
  std::vector<size_t> path;  // The nodes of the previous token.
  const auto leave_all_but = [&](size_t shared) {
    for (; path.size() > shared; path.pop_back()) {
      nodes[path.back()].end = static_cast<uint32_t>(nodes.size());
    }
  };
  std::string_view previous;
  for (const int32_t token : sorted_tokens) {
    const std::string_view bytes = spelling_of(token);
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    // A token's last node is its own, even if another token has the same bytes.
    leave_all_but(std::min(shared, bytes.size() - 1));
    for (const char byte : bytes.substr(path.size())) {
      path.push_back(nodes.size());
      nodes.push_back({.length = static_cast<uint32_t>(path.size()), .byte = byte});
    }
    nodes.back().token = token;
    previous = bytes;
  }
  leave_all_but(0);
  return nodes;
}

}  // namespace lockstep
