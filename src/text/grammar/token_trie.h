#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "text/grammar/call_matcher.h"
#include "text/grammar/json_matcher.h"
#include "text/grammar/text_matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// Token t is bit t % 32 of word t / 32.
using TokenMask = std::vector<uint32_t>;

inline void set_bit(TokenMask& mask, int32_t token) { mask[token / 32] |= 1U << token % 32; }

// The plain tokens that states of patterns were found to accept. It only saves work: no mask
// depends on what it holds. Threads may share it, and the patterns must outlive it.
class PatternMasks {
 public:
  static constexpr size_t kMaxMasks = 256;

 private:
  friend class TokenTrie;

  std::mutex mutex_;
  std::map<TextMatcher::Outlook, TokenMask> masks_;
};

// A vocabulary, arranged for finding the tokens that a matcher accepts. It
// never changes, so threads may share one.
//
// Most tokens are plain: characters that mean nothing to JSON or DSML. Inside a string, only their
// length matters, so their masks are made in advance and only the few others are tried. Under
// a pattern, the pattern alone judges the plain ones.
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
    if constexpr (kReadsJson<Matcher>) {
      // As in the mask, even where a longer literal would take the token whole.
      const int room = matcher.free_characters();
      if (room > 0 && plain_length(bytes) > room) return false;
    }
    return matcher.push(bytes);
  }

  // These set the bit of each token for which advance() would succeed.
  void add_accepted(const JsonMatcher& matcher, PatternMasks& known, TokenMask& mask) const;
  void add_accepted(const CallMatcher& matcher, PatternMasks& known, TokenMask& mask) const;
  void add_accepted(const TextMatcher& matcher, PatternMasks& known, TokenMask& mask) const;
  void add_accepted(const ChoiceMatcher& matcher, TokenMask& mask) const;

 private:
  static constexpr int kMaxPlainLength = TextRule::kHorizon;
  template <typename Matcher>
  static constexpr bool kReadsJson = requires(Matcher matcher) {
    matcher.free_characters();
  };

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
  template <typename Matcher>
  static void walk(const std::vector<Node>& nodes, const Matcher& matcher, TokenMask& mask);
  template <typename Matcher>
  void add_for_json(const Matcher& matcher, PatternMasks& known, TokenMask& mask) const;
  void add_plain(const TextMatcher& matcher, PatternMasks& known, TokenMask& mask) const;

  Tokenizer tokenizer_;
  std::optional<int32_t> dsml_token_;
  std::vector<TokenMask> plain_masks_;  // By the greatest length.
  std::vector<Node> plain_;
  std::vector<Node> not_plain_;
};

}  // namespace lockstep
