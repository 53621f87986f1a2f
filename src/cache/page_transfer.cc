#include "cache/page_transfer.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// In the order in which they lie on disk.
template <typename Body>
void for_pages_of(PagePart part, const BlockTables& tables, const Body& body) {
  for (const PoolId id : kPoolIds) {
    if ((id == kHistoryPool) != (part == PagePart::kHistory)) continue;
    for (const int32_t page : tables[id].pages) body(id, page);
  }
}

}  // namespace

bool PageTransfer::try_save(const Digest& key, PagePart part, const BlockTables& tables,
                            const Digest* needed) {
  PerPool<int> pages{};
  for_pages_of(part, tables, [&](PoolId id, int32_t /*page*/) { ++pages[id]; });
  const Sections sections = lay_out(pages, save_staging_);
  if (!disk_.store->has_room(sections)) return false;
  auto section = sections.begin();
  for_pages_of(part, tables,
               [&](PoolId id, int32_t page) { disk_.read_page(id, page, *section++); });
  if (needed != nullptr) {
    disk_.store->save_after(*needed, key, part, sections);
  } else {
    disk_.store->save(key, part, sections);
  }
  return true;
}

void PageTransfer::read_history(std::span<const Digest> keys) {
  const size_t room = disk_.read_bytes / std::max<size_t>(1, disk_.page_bytes[kHistoryPool]);
  keys = keys.first(std::clamp<size_t>(room, 1, keys.size()));
  // The sequence may be gone before the read is over.
  start([this, own = std::vector(keys.begin(), keys.end())] {
    PerPool<int> pages{};
    pages[kHistoryPool] = static_cast<int>(own.size());
    sections_ = lay_out(pages, read_staging_);
    for (; staged_ < std::ssize(own); ++staged_) {
      if (disk_.store->load(own[staged_], PagePart::kHistory, {&sections_[staged_], 1})) continue;
      failed_ = 1;
      return;
    }
  });
}

void PageTransfer::read_restore_point(std::vector<StoredPoint> candidates) {
  start([this, own = std::move(candidates)] {
    for (; failed_ < std::ssize(own); ++failed_) {
      sections_ = lay_out(own[failed_].pages, read_staging_);
      if (!disk_.store->load(own[failed_].key, PagePart::kRestorePoint, sections_)) continue;
      staged_ = 1;
      return;
    }
  });
}

void PageTransfer::write_history(int index, int32_t page) {
  disk_.write_page(kHistoryPool, page, sections_[index]);
}

void PageTransfer::write_restore_point(const BlockTables& tables) {
  auto section = sections_.begin();
  for_pages_of(PagePart::kRestorePoint, tables,
               [&](PoolId id, int32_t page) { disk_.write_page(id, page, *section++); });
}

// A section for each page.
PageTransfer::Sections PageTransfer::lay_out(const PerPool<int>& pages,
                                             std::vector<std::byte>& staging) const {
  size_t bytes = 0;
  for (const PoolId id : kPoolIds) bytes += pages[id] * disk_.page_bytes[id];
  if (bytes > staging.size()) {
    staging = std::vector<std::byte>();  // Growing in place would hold both sizes at once.
    staging.resize(bytes);
  }
  Sections sections;
  std::byte* next = staging.data();
  for (const PoolId id : kPoolIds) {
    for (int page = 0; page < pages[id]; ++page) {
      next += sections.emplace_back(next, disk_.page_bytes[id]).size();
    }
  }
  return sections;
}

void PageTransfer::start(std::function<void()> read) {
  staged_ = failed_ = 0;
  reading_ = true;
  disk_.in_background([this, job = std::move(read)] {
    try {
      job();
    } catch (const std::bad_alloc&) {
      ++failed_;  // A miss, like any other fault of the disk cache.
    }
    reading_ = false;
  });
}

}  // namespace lockstep
