#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/sizes.h"
#include "cache/page_store.h"
#include "cache/pages.h"

namespace lockstep {

// Moves pages between the pools and a store, and never waits for the disk. One read at a time runs
// in the background, into staging memory. Only the caller's thread touches a page.
class PageTransfer {
 public:
  // The most that one read stages, but for a single larger entry.
  static constexpr size_t kReadBytes = 16 * kMiB;

  struct Disk {
    PageStore* store = nullptr;
    PerPool<size_t> page_bytes{};  // that are stored, from the start of each page
    std::function<void(PoolId id, int32_t page, std::span<std::byte> bytes)> read_page{};
    std::function<void(PoolId id, int32_t page, std::span<std::byte> bytes)> write_page{};
    // Has a job run elsewhere. It must not run once the PageTransfer is gone.
    std::function<void(std::function<void()> job)> in_background{};
    size_t read_bytes = kReadBytes;
  };

  struct StoredPoint {
    Digest key{};
    PerPool<int> pages{};  // how many of each pool
  };

  explicit PageTransfer(Disk disk) : disk_(std::move(disk)) {}

  // Null without a disk, and then nothing else may be called.
  PageStore* store() const { return disk_.store; }

  // Returns false, and does nothing, if the store has no room just now. `needed` is as in
  // PageStore::save_after(), or null for a first page.
  bool try_save(const Digest& key, PagePart part, const BlockTables& tables, const Digest* needed);

  // While this is true, none of the methods below may be called.
  bool reading() const { return reading_; }

  // Starts to read the first of these history pages, as many as can be staged.
  void read_history(std::span<const Digest> keys);
  // Starts to try these restore points in turn, until one can be read.
  void read_restore_point(std::vector<StoredPoint> candidates);

  // Of the last read: the entries that it staged, and those that it found missing or damaged.
  int staged() const { return staged_; }
  int failed() const { return failed_; }
  void write_history(int index, int32_t page);
  void write_restore_point(const BlockTables& tables);

 private:
  using Sections = std::vector<std::span<std::byte>>;

  Sections lay_out(const PerPool<int>& pages, std::vector<std::byte>& staging) const;
  void start(std::function<void()> read);

  const Disk disk_;
  std::vector<std::byte> save_staging_;
  std::atomic<bool> reading_ = false;
  // The background's, for as long as it reads.
  std::vector<std::byte> read_staging_;
  Sections sections_;
  int staged_ = 0;
  int failed_ = 0;
};

}  // namespace lockstep
