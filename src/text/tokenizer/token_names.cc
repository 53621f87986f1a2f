#include "text/tokenizer/token_names.h"

namespace lockstep {
namespace {

size_t edge(size_t node, char byte) { return node * 256 + static_cast<uint8_t>(byte); }

}  // namespace

void TokenNames::add(std::string_view name, int32_t token) {
  size_t node = 0;
  for (const char byte : name) {
    const auto [child, is_new] = children_.try_emplace(edge(node, byte), tokens_.size());
    if (is_new) tokens_.push_back(kNone);
    node = child->second;
  }
  tokens_[node] = token;
}

std::optional<TokenNames::Match> TokenNames::search(std::string_view text) const {
  std::optional<Match> match;
  for (size_t start = 0; start < text.size() && !match; ++start) {
    size_t node = 0;
    for (size_t at = start; at < text.size(); ++at) {
      const auto child = children_.find(edge(node, text[at]));
      if (child == children_.end()) break;
      node = child->second;
      if (tokens_[node] != kNone) match = Match{start, at + 1 - start, tokens_[node]};
    }
  }
  return match;
}

}  // namespace lockstep
