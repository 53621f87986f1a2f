#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

// Where a prompt leaves an earlier one that it otherwise repeats.
struct NearMiss {
  size_t position = 0;  // of the first token that differs
  size_t repeated = 0;  // about how many later tokens the two share, and the cache cannot serve
};

// Remembers the latest prompts: at most 16. Any thread may call it.
class RecentPrompts {
 public:
  static constexpr size_t kUsualCapacity = size_t{16} << 20;

  // In bytes, before the first add().
  void set_capacity(size_t bytes) { capacity_ = bytes; }
  // Only prompts with equal salts are compared.
  std::optional<NearMiss> add(std::span<const int32_t> tokens, const std::string& salt);

 private:
  struct Entry {
    std::vector<int32_t> tokens;
    std::string salt;
  };
  using Entries = std::deque<std::shared_ptr<const Entry>>;

  // Returns those that came before.
  Entries remember(std::span<const int32_t> tokens, const std::string& salt);

  size_t capacity_ = kUsualCapacity;
  std::mutex mutex_;
  Entries entries_;  // newest first
};

// A line for the log, with nothing of the prompt's text. `turn_marks` are the tokens that start
// turns.
std::string describe_near_miss(const NearMiss& miss, std::span<const int32_t> tokens,
                               std::span<const int32_t> turn_marks);

}  // namespace lockstep
