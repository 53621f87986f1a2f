#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace lockstep {

// Ends a sentence about a response or an item.
inline constexpr const char* kNotStored =
    "is not stored: it is unknown, was made with `store: false` or before a restart, or has made "
    "room for newer ones. Send the whole conversation as `input`, which most clients do with "
    "`store: false`, or raise --response-store-size";

// Recent responses and their output items, in memory. What was used longest ago makes room. Any
// thread may call it.
class ResponseStore {
 public:
  struct Entry {
    std::string json;
    // Of a response: the items that led to it and then its own, as a JSON array.
    std::string history{};
    std::vector<std::string> item_ids{};
  };
  using Handle = std::shared_ptr<const Entry>;

  explicit ResponseStore(uint64_t capacity) : capacity_(capacity) {}

  uint64_t capacity() const { return capacity_; }
  // Before the first put().
  void set_capacity(uint64_t bytes) { capacity_ = bytes; }
  // `id` must be new. An entry beyond the capacity is not kept.
  void put(const std::string& id, Entry entry);
  // Null if there is none.
  Handle find_response(const std::string& id);
  Handle find_item(const std::string& id);
  // With its items. Whether it was there.
  bool erase_response(const std::string& id);

 private:
  struct Slot {
    std::string id;
    Handle entry;
    uint64_t bytes;
  };

  Handle find(const std::string& id, bool is_response);
  void erase(const std::string& id);

  uint64_t capacity_;
  std::mutex mutex_;
  std::list<Slot> slots_;  // the last used first
  std::map<std::string, std::list<Slot>::iterator> by_id_;
  uint64_t bytes_ = 0;
};

}  // namespace lockstep
