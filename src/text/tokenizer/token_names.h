#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lockstep {

// Finds added tokens in text by their names.
class TokenNames {
 public:
  struct Match {
    size_t offset;
    size_t length;
    int32_t token;
  };

  // `name` is not empty.
  void add(std::string_view name, int32_t token);

  // The leftmost name in `text`, and the longest of those that start there.
  std::optional<Match> search(std::string_view text) const;

 private:
  static constexpr int32_t kNone = -1;

  // A trie: the token that ends at each node, and the child for each node * 256 + byte.
  std::vector<int32_t> tokens_ = {kNone};
  std::unordered_map<size_t, size_t> children_;
};

}  // namespace lockstep
