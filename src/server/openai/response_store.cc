#include "server/openai/response_store.h"

#include <utility>

namespace lockstep {

void ResponseStore::put(const std::string& id, Entry entry) {
  constexpr uint64_t kBookkeeping = 384;  // the nodes, and the copies of an id
  const uint64_t bytes =
      entry.json.capacity() + entry.history.capacity() + kBookkeeping * (1 + entry.item_ids.size());
  if (bytes > capacity_) return;
  Handle handle = std::make_shared<const Entry>(std::move(entry));
  const std::lock_guard lock(mutex_);
  while (bytes_ + bytes > capacity_) erase(slots_.back().id);
  slots_.push_front({id, std::move(handle), bytes});
  by_id_[id] = slots_.begin();
  bytes_ += bytes;
}

ResponseStore::Handle ResponseStore::find_response(const std::string& id) { return find(id, true); }

ResponseStore::Handle ResponseStore::find_item(const std::string& id) { return find(id, false); }

bool ResponseStore::erase_response(const std::string& id) {
  const Handle response = find_response(id);
  if (!response) return false;
  const std::lock_guard lock(mutex_);
  for (const std::string& item : response->item_ids) erase(item);
  erase(id);
  return true;
}

ResponseStore::Handle ResponseStore::find(const std::string& id, bool is_response) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second->entry->history.empty() == is_response) return nullptr;
  slots_.splice(slots_.begin(), slots_, found->second);
  return found->second->entry;
}

void ResponseStore::erase(const std::string& id) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return;
  bytes_ -= found->second->bytes;
  slots_.erase(found->second);
  by_id_.erase(found);
}

}  // namespace lockstep
