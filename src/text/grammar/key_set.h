#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

// A set of strings that never changes. A copy with one more shares most of its nodes, so trying
// each token of a vocabulary stays cheap inside an object with many keys.
class KeySet {
 public:
  KeySet() = default;

  bool contains(std::string_view key) const {
    const size_t hash = std::hash<std::string_view>()(key);
    const Node* node = root_.get();
    while (node != nullptr && (node->hash != hash || *node->key != key)) {
      node = node->children[hash > node->hash].get();
    }
    return node != nullptr;
  }

  KeySet with(std::string_view key) const {
    return KeySet(insert(root_, std::hash<std::string_view>()(key), key));
  }

  template <typename Test>
  int count_if(const Test& test) const {
    return count_below(root_.get(), test);
  }

 private:
  // A search tree, which ordering by hash keeps shallow.
  struct Node;
  using Link = std::shared_ptr<const Node>;
  struct Node {
    size_t hash = 0;
    std::shared_ptr<const std::string> key;
    Link children[2];
  };

  explicit KeySet(Link root) : root_(std::move(root)) {}

  static Link insert(const Link& node, size_t hash, std::string_view key) {
    if (!node) return std::make_shared<Node>(Node{hash, std::make_shared<std::string>(key), {}});
    auto copy = std::make_shared<Node>(*node);
    Link& child = copy->children[hash > node->hash];
    child = insert(child, hash, key);
    return copy;
  }

  template <typename Test>
  static int count_below(const Node* node, const Test& test) {
    if (node == nullptr) return 0;
    return (test(*node->key) ? 1 : 0) + count_below(node->children[0].get(), test) +
           count_below(node->children[1].get(), test);
  }

  Link root_;
};

}  // namespace lockstep
