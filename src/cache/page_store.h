#pragma once

#include <cstddef>
#include <span>

#include "base/hash.h"

namespace lockstep {

// One page of a prefix has two parts: its history, and the restore point at its end.
enum class PagePart { kHistory, kRestorePoint };

// Keeps the bytes of cache pages beyond the life of the process. `key` stands for all the tokens up
// to the page's end. No method throws: whatever goes wrong is a miss. load() runs on a thread of
// its own, beside the other methods.
class PageStore {
 public:
  virtual ~PageStore() = default;

  // Quick, and only a hint: load() may still fail.
  virtual bool contains(const Digest& key, PagePart part) = 0;

  // Fills every section, or returns false and leaves them undefined. A stored section may be longer
  // than the one asked for, which then gets its start: a drafter's state lies at the end of a page.
  virtual bool load(const Digest& key, PagePart part,
                    std::span<const std::span<std::byte>> sections) = 0;

  // Whether save() would take sections of these lengths without waiting for the disk.
  virtual bool has_room(std::span<const std::span<std::byte>> sections) = 0;
  // Copies the sections before it returns.
  virtual void save(const Digest& key, PagePart part,
                    std::span<const std::span<std::byte>> sections) = 0;

  // The same for an entry that is useless without the history of page `needed`, and so must not
  // outlast it.
  virtual void save_after(const Digest& /*needed*/, const Digest& key, PagePart part,
                          std::span<const std::span<std::byte>> sections) {
    save(key, part, sections);
  }

  // Marks a prefix and the restore point at its end as used: `prefix` holds its pages' keys from
  // the first. It costs a few microseconds a page.
  virtual void touch(std::span<const Digest> /*prefix*/) {}
  // The same for a prefix that has spared a request its work.
  virtual void count_hit(std::span<const Digest> prefix) { touch(prefix); }
};

}  // namespace lockstep
