#pragma once

// The bytes of one entry of the disk cache, as docs/disk-cache.md describes them.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "cache/page_store.h"

namespace lockstep {

inline constexpr uint32_t kEntryVersion = 1;

using Sections = std::span<const std::span<std::byte>>;

// What an entry holds, and for which model.
struct EntryLabel {
  Digest identity{};
  Digest key{};
  PagePart part = PagePart::kHistory;

  // The stem of its file's name.
  Digest digest() const;
};

// An entry in memory.
class Entry {
 public:
  Entry(const EntryLabel& label, Sections sections);

  static uint64_t file_bytes(Sections sections);
  uint64_t file_bytes() const;

  // Whether it has as many sections, and none that is shorter.
  bool covers(Sections sections) const;
  // Needs covers(sections).
  void copy_to(Sections sections) const;
  // The checksums are computed here, so that making an Entry costs only a copy.
  void write(const File& file) const;

 private:
  EntryLabel label_;
  std::vector<std::vector<std::byte>> sections_;
};

enum class EntryState { kGood, kTooShort, kDamaged };

// Reads only the header, so damage to a section goes unseen.
EntryState check_entry(const File& file, const EntryLabel& label, Sections sections);
// Fills the sections if the result is kGood.
EntryState read_entry(const File& file, const EntryLabel& label, Sections sections);

}  // namespace lockstep
