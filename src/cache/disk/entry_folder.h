#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "cache/disk/entry_file.h"

namespace lockstep {

// An entry's last use is its file's modification time, in nanoseconds since 1970. So the order of
// eviction outlives a process, and is shared with the others that use the folder.
int64_t wall_clock();
// Does nothing if the file is gone.
void set_last_use(const std::filesystem::path& path, int64_t time);

// The disk cache's folder: it names the files, adds them, and keeps their total within a bound.
// Any thread may call path_of(); one at a time calls the rest.
class EntryFolder {
 public:
  // Throws an Error unless the folder can be created and written. Evicts what exceeds the bound.
  EntryFolder(const std::filesystem::path& folder, uint64_t max_bytes);

  std::filesystem::path path_of(const EntryLabel& label) const;
  uint64_t max_bytes() const { return max_bytes_; }

  // Makes room, then adds or replaces the file in one step. If it throws, it leaves no part of it.
  void add(const std::filesystem::path& path, const Entry& entry, int64_t last_use);

 private:
  // What was last seen of a file. Since then it may have been used, replaced or removed.
  struct Record {
    PagePart part = PagePart::kHistory;
    uint64_t bytes = 0;
    int64_t last_use = 0;
  };
  using UseOrder = std::set<std::pair<int64_t, std::string>>;

  std::filesystem::path temporary_path() const;
  void scan();
  void look_at(const std::string& name);
  void forget(const std::string& name);
  const UseOrder::value_type* oldest(PagePart part);
  void make_room(uint64_t bytes);
  UseOrder& order_of(PagePart part) { return orders_[static_cast<int>(part)]; }

  const std::filesystem::path folder_;
  const uint64_t max_bytes_;
  std::map<std::string, Record> records_;
  UseOrder orders_[2];
  uint64_t total_bytes_ = 0;
  uint64_t added_since_scan_ = 0;
};

}  // namespace lockstep
