#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "cache/disk/entry_file.h"

namespace lockstep {

// How an entry has been used. It is kept as its file's modification time, with the hits as the
// nanoseconds, so the order of eviction outlives a process and is shared with others.
struct EntryUse {
  static constexpr int kMostHits = 3;

  int64_t last = 0;  // in microseconds since 1970
  int hits = 0;

  // The most that an entry which needs this one may have, so that it is evicted first.
  EntryUse for_dependent(int own_hits) const { return {last - 1, std::min(hits, own_hits)}; }
  bool operator==(const EntryUse&) const = default;
};

// In microseconds since 1970.
int64_t wall_clock();
// Nothing if the file is gone.
std::optional<EntryUse> read_use(const std::filesystem::path& path);
// Does nothing if the file is gone.
void write_use(const std::filesystem::path& path, EntryUse use);

// The disk cache's folder: it names the files, adds them, and keeps their total within a bound.
// Any thread may call path_of(); one at a time calls the rest.
class EntryFolder {
 public:
  // Throws an Error unless the folder can be created and written. Evicts what exceeds the bound.
  EntryFolder(const std::filesystem::path& folder, uint64_t max_bytes);

  std::filesystem::path path_of(const EntryLabel& label) const;
  uint64_t max_bytes() const { return max_bytes_; }

  // Makes room, then adds or replaces the file in one step. If it throws, it leaves no part of it.
  // It adds nothing if all that is there is worth more, or if the file `needed` is named and gone.
  void add(const std::filesystem::path& path, const Entry& entry, EntryUse use,
           const std::filesystem::path& needed);

 private:
  // What was last seen of a file. Since then it may have been used, replaced or removed.
  struct Record {
    PagePart part = PagePart::kHistory;
    uint64_t bytes = 0;
    EntryUse use;

    // The stalest goes first.
    double staleness(int64_t now) const;
  };
  using UseOrder = std::set<std::pair<int64_t, std::string>>;

  std::filesystem::path temporary_path() const;
  void scan();
  void look_at(const std::string& name);
  void forget(const std::string& name);
  void refresh_first(const UseOrder& order);
  bool make_room(const Record& coming);
  UseOrder& order_of(const Record& record);

  const std::filesystem::path folder_;
  const uint64_t max_bytes_;
  std::map<std::string, Record> records_;
  std::array<UseOrder, 2 * size_t{EntryUse::kMostHits + 1}> orders_;  // by part, then by hits
  uint64_t total_bytes_ = 0;
  uint64_t added_since_scan_ = 0;
};

}  // namespace lockstep
