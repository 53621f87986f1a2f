#include "text/grammar/token_trie.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "text/chat/dsml_reader.h"
#include "text/control_tokens.h"
#include "text/grammar/json_scanners.h"

namespace lockstep {
namespace {

void add_bits(const TokenMask& bits, TokenMask& mask) {
  for (size_t word = 0; word < bits.size(); ++word) mask[word] |= bits[word];
}

}  // namespace

TokenTrie::TokenTrie(Tokenizer tokenizer, int vocab_size)
    : tokenizer_(std::move(tokenizer)),
      dsml_token_(tokenizer_.find(kDsmlToken)),
      plain_masks_(kMaxPlainLength + 1, TokenMask(ceil_div(vocab_size, 32))) {
  std::vector<std::pair<std::string_view, int32_t>> sorted;
  for (int32_t token = 0; token < tokenizer_.size(); ++token) {
    if (!spelling_of(token).empty()) sorted.emplace_back(spelling_of(token), token);
  }
  std::ranges::sort(sorted);
  std::vector<int32_t> plain;
  std::vector<int32_t> not_plain;
  for (const auto& [bytes, token] : sorted) {
    const int length = plain_length(bytes);
    (length == 0 ? not_plain : plain).push_back(token);
    for (int room = length; length > 0 && room <= kMaxPlainLength; ++room) {
      set_bit(plain_masks_[room], token);
    }
  }
  plain_ = build(plain);
  not_plain_ = build(not_plain);
}

template <typename Matcher>
void TokenTrie::walk(const std::vector<Node>& nodes, const Matcher& matcher, TokenMask& mask) {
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

template <typename Matcher>
void TokenTrie::add_for_json(const Matcher& matcher, PatternMasks& known, TokenMask& mask) const {
  if (const int room = matcher.free_characters(); room > 0) {
    add_bits(plain_masks_[std::min(room, kMaxPlainLength)], mask);
  } else {
    Matcher rest = matcher;
    for (const TextMatcher& pattern : rest.take_patterns()) add_plain(pattern, known, mask);
    walk(plain_, rest, mask);
  }
  walk(not_plain_, matcher, mask);
}

void TokenTrie::add_plain(const TextMatcher& matcher, PatternMasks& known, TokenMask& mask) const {
  const TextMatcher::Outlook outlook = matcher.outlook();
  std::unique_lock lock(known.mutex_);
  if (const auto found = known.masks_.find(outlook); found != known.masks_.end()) {
    add_bits(found->second, mask);
    return;
  }
  lock.unlock();
  TokenMask plain(mask.size());
  walk(plain_, matcher, plain);
  add_bits(plain, mask);
  lock.lock();
  if (known.masks_.size() == PatternMasks::kMaxMasks) known.masks_.clear();
  known.masks_.emplace(outlook, std::move(plain));
}

void TokenTrie::add_accepted(const JsonMatcher& matcher, PatternMasks& known,
                             TokenMask& mask) const {
  add_for_json(matcher, known, mask);
}

void TokenTrie::add_accepted(const CallMatcher& matcher, PatternMasks& known,
                             TokenMask& mask) const {
  add_for_json(matcher, known, mask);
}

void TokenTrie::add_accepted(const TextMatcher& matcher, PatternMasks& known,
                             TokenMask& mask) const {
  if (matcher.between_characters()) add_plain(matcher, known, mask);
  walk(not_plain_, matcher, mask);
}

void TokenTrie::add_accepted(const ChoiceMatcher& matcher, TokenMask& mask) const {
  walk(plain_, matcher, mask);
  walk(not_plain_, matcher, mask);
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
