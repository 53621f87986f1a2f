#include "text/tokenizer/byte_pair_encoder.h"

#include <functional>
#include <queue>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

uint64_t pack(int32_t high, int32_t low) {
  return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
}

}  // namespace

struct BytePairEncoder::Workspace {
  // A token of the word, kept at the index of its first byte.
  struct Symbol {
    int32_t token;
    int32_t previous;
    int32_t next;
    const Merge* merge;  // What joins it to the next symbol, if anything does.
  };

  std::vector<Symbol> symbols;
  // Packed ranks and indices. An entry is stale once its symbol has another merge.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
};

void BytePairEncoder::add_merge(int32_t left, int32_t right, int32_t joined) {
  merges_[pack(left, right)] = {next_rank_++, joined};
}

void BytePairEncoder::encode(std::span<const std::string_view> words,
                             std::vector<int32_t>& tokens) const {
  Workspace work;
  for (const std::string_view word : words) encode_word(word, work, tokens);
}

void BytePairEncoder::encode_word(std::string_view word, Workspace& work,
                                  std::vector<int32_t>& tokens) const {
  if (word.size() >= INT32_MAX) fail("the text has a word of 2 GiB or more; shorten it");
  const auto end = static_cast<int32_t>(word.size());
  std::vector<Workspace::Symbol>& symbols = work.symbols;
  const auto find_merge = [&](int32_t at) {
    Workspace::Symbol& symbol = symbols[at];
    symbol.merge = nullptr;
    if (symbol.next == end) return;
    const auto found = merges_.find(pack(symbol.token, symbols[symbol.next].token));
    if (found == merges_.end()) return;
    symbol.merge = &found->second;
    work.queue.push(pack(symbol.merge->rank, at));
  };

  symbols.resize(end);
  for (int32_t at = 0; at < end; ++at) {
    symbols[at] = {byte_tokens_[static_cast<uint8_t>(word[at])], at - 1, at + 1, nullptr};
  }
  for (int32_t at = 0; at < end; ++at) find_merge(at);

  while (!work.queue.empty()) {
    const uint64_t entry = work.queue.top();
    work.queue.pop();
    const auto at = static_cast<int32_t>(entry & UINT32_MAX);
    Workspace::Symbol& symbol = symbols[at];
    if (symbol.merge == nullptr || pack(symbol.merge->rank, at) != entry) continue;

    Workspace::Symbol& absorbed = symbols[symbol.next];
    absorbed.merge = nullptr;
    symbol.token = symbol.merge->joined;
    symbol.next = absorbed.next;
    if (symbol.next != end) symbols[symbol.next].previous = at;
    find_merge(at);
    if (symbol.previous >= 0) find_merge(symbol.previous);
  }
  for (int32_t at = 0; at != end; at = symbols[at].next) tokens.push_back(symbols[at].token);
}

}  // namespace lockstep
