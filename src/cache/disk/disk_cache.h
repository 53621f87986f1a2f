#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/sizes.h"
#include "cache/disk/entry_folder.h"
#include "cache/page_store.h"

namespace lockstep {

// The store behind --cache-dir: a file per entry, written by a thread of its own. A queued entry
// counts as stored. Any thread may call any method, and several processes may share the folder.
class DiskCache final : public PageStore {
 public:
  // The most that waits to be written, but for a single larger entry. save() waits for room.
  static constexpr uint64_t kQueueBytes = 48 * kMiB;

  // `identity` stands for the weights, the precision and the arithmetic's version. Entries of other
  // identities count towards `max_bytes`, and are never loaded. Throws an Error unless the folder
  // can be created and written.
  DiskCache(const std::filesystem::path& folder, uint64_t max_bytes, const Digest& identity);
  DiskCache(const DiskCache&) = delete;
  DiskCache& operator=(const DiskCache&) = delete;
  // Finishes the queued writes.
  ~DiskCache() override;

  // True also of an entry whose sections are too short, so it is no reason to skip save().
  bool contains(const Digest& key, PagePart part) override;
  bool load(const Digest& key, PagePart part, Sections sections) override;
  bool has_room(Sections sections) override;
  // Reads only a header if the entry is there already.
  void save(const Digest& key, PagePart part, Sections sections) override;
  void save_after(const Digest& needed, const Digest& key, PagePart part,
                  Sections sections) override;
  void touch(std::span<const Digest> prefix) override;
  void count_hit(std::span<const Digest> prefix) override;

 private:
  struct Queued {
    std::shared_ptr<const Entry> entry;
    EntryUse use;
    std::filesystem::path needed;  // empty for none
  };

  std::shared_ptr<const Entry> find_queued(const std::filesystem::path& path);
  std::optional<EntryUse> use_of(const std::filesystem::path& path);
  void set_use(const std::filesystem::path& path, EntryUse use);
  EntryUse use_now();
  void store(const EntryLabel& label, Sections sections, EntryUse most,
             const std::filesystem::path& needed);
  void mark_used(std::span<const Digest> prefix, int more_hits);
  void enqueue(const std::filesystem::path& path, Queued queued);
  void write_queue();
  void write(const std::string& path, const Queued& queued);
  // Needs the lock.
  bool fits_queue(uint64_t bytes) const;

  const Digest identity_;
  EntryFolder folder_;
  bool warned_ = false;  // The writer's own.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Queued> queued_;  // By path. An entry stays until its file is in place.
  std::deque<std::string> order_;
  uint64_t queued_bytes_ = 0;
  int64_t last_tick_ = 0;
  bool stopping_ = false;
  std::thread writer_;
};

}  // namespace lockstep
