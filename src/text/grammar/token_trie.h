#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// Token t is bit t % 32 of word t / 32.
using TokenMask = std::vector<uint32_t>;

inline void set_bit(TokenMask& mask, int32_t token) { mask[token / 32] |= 1U << token % 32; }

// A vocabulary, arranged for finding the tokens that a JsonMatcher or a CallMatcher accepts. It
// never changes, so threads may share one.
//
// Most tokens are plain: characters that mean nothing to JSON or DSML. Inside a string, only their
// length matters, so their masks are made in advance and only the few others are tried.
class TokenTrie {
 public:
  // `vocab_size` is the model's, and no less than the tokenizer's.
  TokenTrie(Tokenizer tokenizer, int vocab_size);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  size_t mask_words() const { return plain_masks_[0].size(); }

  // After a false, the matcher is of no more use. The DSML token is kDsmlMark, and no other added
  // token is ever accepted.
  template <typename Matcher>
  bool advance(Matcher& matcher, int32_t token) const {
    const std::string_view bytes = spelling_of(token);
    if (bytes.empty()) return false;
    // As in the mask, even where a longer literal would take the token whole.
    const int room = matcher.free_characters();
    return (room == 0 || plain_length(bytes) <= room) && matcher.push(bytes);
  }

  // Sets the bit of each token for which advance() would succeed.
  template <typename Matcher>
  void add_accepted(const Matcher& matcher, TokenMask& mask) const {
    const int room = matcher.free_characters();
    if (room > 0) {
      const TokenMask& plain = plain_masks_[std::min(room, kMaxPlainLength)];
      for (size_t word = 0; word < plain.size(); ++word) mask[word] |= plain[word];
    }
    const std::vector<Node>& nodes = room > 0 ? not_plain_ : all_;
    std::vector<Matcher> after = {matcher};  // By the number of bytes.
    for (size_t at = 0; at < nodes.size();) {
      const Node& node = nodes[at];
      if (after.size() == node.length) after.push_back(matcher);
      after[node.length] = after[node.length - 1];
      const bool accepted = after[node.length].push(node.byte);
      if (accepted && node.token >= 0) set_bit(mask, node.token);
      at = accepted ? at + 1 : node.end;
    }
  }

 private:
  static constexpr int kMaxPlainLength = 32;

  // In depth-first order.
  struct Node {
    uint32_t length = 0;
    uint32_t end = 0;  // Of its descendants.
    int32_t token = -1;
    char byte = 0;
  };

  // In characters, of which the last may be unfinished. Zero for a token that is not plain.
  static int plain_length(std::string_view bytes);
  // Empty for a token that no matcher may see.
  std::string_view spelling_of(int32_t token) const;
  std::vector<Node> build(const std::vector<int32_t>& sorted_tokens) const;

  Tokenizer tokenizer_;
  std::optional<int32_t> dsml_token_;
  std::vector<TokenMask> plain_masks_;  // By the greatest length.
  std::vector<Node> all_;
  std::vector<Node> not_plain_;
};

}  // namespace lockstep
