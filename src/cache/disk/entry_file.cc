#include "cache/disk/entry_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "lockstep/error.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxSections = 1 << 16;

struct Header {
  std::array<char, 8> magic = {'L', 'O', 'C', 'K', 'P', 'A', 'G', 'E'};
  uint32_t version = kEntryVersion;
  uint32_t part = 0;
  Digest identity{};
  Digest key{};
  uint64_t sections = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 88);

struct SectionRecord {
  uint64_t bytes = 0;
  uint64_t checksum = 0;
};
using Table = std::vector<SectionRecord>;

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
T read_value(const File& file, uint64_t offset) {
  T value{};
  file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

Header header_of(const EntryLabel& label, uint64_t sections) {
  return {.part = static_cast<uint32_t>(label.part),
          .identity = label.identity,
          .key = label.key,
          .sections = sections};
}

uint64_t checksum_offset(uint64_t sections) {
  return sizeof(Header) + sections * sizeof(SectionRecord);
}

uint64_t payload_offset(uint64_t sections) { return checksum_offset(sections) + sizeof(uint64_t); }

uint64_t header_checksum(const Header& header, const Table& table) {
  return checksum(std::as_bytes(std::span(table)), checksum(bytes_of(header)));
}

template <typename List>
uint64_t bytes_of_file(const List& sections) {
  uint64_t bytes = payload_offset(sections.size());
  for (const auto& section : sections) bytes += section.size();
  return bytes;
}

// Nothing unless the header is sound, has this label and accounts for the file's length.
std::optional<Table> read_table(const File& file, const EntryLabel& label) try {
  const auto header = read_value<Header>(file, 0);
  if (header != header_of(label, header.sections) || header.sections > kMaxSections) return {};
  Table table(header.sections);
  file.read(sizeof(Header), std::as_writable_bytes(std::span(table)));
  if (read_value<uint64_t>(file, checksum_offset(table.size())) != header_checksum(header, table)) {
    return {};
  }
  uint64_t left = file.size() - payload_offset(table.size());
  for (const SectionRecord& record : table) {
    if (record.bytes > left) return {};
    left -= record.bytes;
  }
  if (left != 0) return {};
  return table;
} catch (const Error&) {
  return {};
}

EntryState compare(const Table& table, Sections sections) {
  const auto covers = [](const SectionRecord& record, std::span<std::byte> section) {
    return record.bytes >= section.size();
  };
  return std::ranges::equal(table, sections, covers) ? EntryState::kGood : EntryState::kTooShort;
}

bool read_sections(const File& file, const Table& table, Sections sections) try {
  uint64_t offset = payload_offset(table.size());
  std::vector<std::byte> longer;
  for (size_t i = 0; i < table.size(); ++i) {
    // The checksum covers all that is stored, so a longer section is read whole.
    const bool exact = table[i].bytes == sections[i].size();
    if (!exact) longer.resize(table[i].bytes);
    const std::span<std::byte> stored = exact ? sections[i] : std::span(longer);
    file.read(offset, stored);
    if (checksum(stored) != table[i].checksum) return false;
    if (!exact) std::ranges::copy(stored.first(sections[i].size()), sections[i].begin());
    offset += stored.size();
  }
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

Digest EntryLabel::digest() const { return sha256({bytes_of(kEntryVersion), identity, key}); }

Entry::Entry(const EntryLabel& label, Sections sections) : label_(label) {
  sections_.reserve(sections.size());
  for (const std::span<std::byte> section : sections) {
    sections_.emplace_back(section.begin(), section.end());
  }
}

uint64_t Entry::file_bytes(Sections sections) { return bytes_of_file(sections); }

uint64_t Entry::file_bytes() const { return bytes_of_file(sections_); }

bool Entry::covers(Sections sections) const {
  return std::ranges::equal(sections_, sections, [](const auto& own, const auto& wanted) {
    return own.size() >= wanted.size();
  });
}

void Entry::copy_to(Sections sections) const {
  for (size_t i = 0; i < sections.size(); ++i) {
    std::copy_n(sections_[i].begin(), sections[i].size(), sections[i].begin());
  }
}

void Entry::write(const File& file) const {
  Table table;
  uint64_t offset = payload_offset(sections_.size());
  for (const std::vector<std::byte>& section : sections_) {
    table.push_back({section.size(), checksum(section)});
    file.write(offset, section);
    offset += section.size();
  }
  const Header header = header_of(label_, table.size());
  file.write(0, bytes_of(header));
  file.write(sizeof(Header), std::as_bytes(std::span(table)));
  file.write(checksum_offset(table.size()), bytes_of(header_checksum(header, table)));
}

EntryState check_entry(const File& file, const EntryLabel& label, Sections sections) {
  const std::optional<Table> table = read_table(file, label);
  return table ? compare(*table, sections) : EntryState::kDamaged;
}

EntryState read_entry(const File& file, const EntryLabel& label, Sections sections) {
  const std::optional<Table> table = read_table(file, label);
  if (!table) return EntryState::kDamaged;
  if (compare(*table, sections) != EntryState::kGood) return EntryState::kTooShort;
  return read_sections(file, *table, sections) ? EntryState::kGood : EntryState::kDamaged;
}

}  // namespace lockstep
