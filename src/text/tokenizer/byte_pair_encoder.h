#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lockstep {

// Turns words into tokens: it starts from their bytes and joins neighbours, always by the
// earliest merge that applies, leftmost first.
class BytePairEncoder {
 public:
  void set_byte_token(uint8_t byte, int32_t token) { byte_tokens_[byte] = token; }
  // Merges are added in the order of their priority.
  void add_merge(int32_t left, int32_t right, int32_t joined);

  // Appends to `tokens`. A word of n bytes takes O(n log n) time.
  void encode(std::span<const std::string_view> words, std::vector<int32_t>& tokens) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t joined;
  };
  struct Workspace;

  void encode_word(std::string_view word, Workspace& work, std::vector<int32_t>& tokens) const;

  std::array<int32_t, 256> byte_tokens_{};
  std::unordered_map<uint64_t, Merge> merges_;
  int32_t next_rank_ = 0;
};

}  // namespace lockstep
