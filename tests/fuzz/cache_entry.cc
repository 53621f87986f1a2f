// An input is a byte of flags, the number of sections to ask for, a byte for the length of each,
// and the entry's file. The flags say which of its checksums are made right first. The verdict is
// compared with that of a plain reading of docs/disk-cache.md.

#include <cstring>
#include <optional>

#include "cache/disk/entry_file.h"
#include "fuzz/target.h"

namespace lockstep::fuzz {
namespace {

using Strings = std::vector<std::string>;

constexpr unsigned kFixSections = 1;
constexpr unsigned kFixTable = 2;
constexpr size_t kTableStart = 88;

uint64_t word_at(std::string_view file, size_t at) {
  uint64_t word = 0;
  std::memcpy(&word, file.data() + at, 8);
  return word;
}

// Whether the word at `at` is the checksum of `bytes`, which it first becomes if `fix` is set.
bool has_checksum(std::string& file, size_t at, std::string_view bytes, uint64_t seed, bool fix) {
  const uint64_t sum = checksum(std::as_bytes(std::span(bytes)), seed);
  if (fix) std::memcpy(file.data() + at, &sum, 8);
  return word_at(file, at) == sum;
}

struct PlainEntry {
  Strings sections;
  bool sections_intact = true;
};

// Nothing unless it is a sound history entry with the identity and the key zero.
std::optional<PlainEntry> read_plainly(std::string& file, unsigned flags) {
  if (file.size() < kTableStart + 8) return {};
  const uint64_t count = word_at(file, 80);
  if (count > (file.size() - kTableStart - 8) / 16) return {};
  const size_t table_end = kTableStart + 16 * count;

  PlainEntry entry;
  std::string_view rest = std::string_view(file).substr(table_end + 8);
  bool fits = true;
  for (size_t record = kTableStart; record < table_end; record += 16) {
    const std::string& section = entry.sections.emplace_back(rest.substr(0, word_at(file, record)));
    fits = fits && section.size() == word_at(file, record);
    rest.remove_prefix(section.size());
    entry.sections_intact &= has_checksum(file, record + 8, section, 0, flags & kFixSections);
  }
  const uint64_t seed = checksum(std::as_bytes(std::span(file).first(kTableStart)));
  const bool table_intact =
      has_checksum(file, table_end, file.substr(kTableStart, 16 * count), seed, flags & kFixTable);
  const bool is_ours = file.starts_with("LOCKPAGE\1" + std::string(71, '\0'));
  if (!is_ours || !table_intact || !fits || !rest.empty()) return {};
  return entry;
}

std::vector<std::span<std::byte>> spans_of(Strings& sections) {
  std::vector<std::span<std::byte>> spans;
  for (std::string& section : sections) spans.push_back(std::as_writable_bytes(std::span(section)));
  return spans;
}

std::string written_entry(Strings sections) {
  const std::filesystem::path path = scratch_file("written", "");
  Entry({}, spans_of(sections)).write(File::create(path));
  return read_file(path);
}

void run_cache_entry(std::string_view input) {
  const unsigned flags = take_byte(input);
  Strings wanted(take_byte(input) % 8);
  for (std::string& section : wanted) section.resize(take_byte(input));
  std::string bytes(input);
  const std::optional<PlainEntry> plain = read_plainly(bytes, flags);

  EntryState expected = plain ? EntryState::kGood : EntryState::kDamaged;
  if (plain && plain->sections.size() != wanted.size()) expected = EntryState::kTooShort;
  for (size_t i = 0; expected == EntryState::kGood && i < wanted.size(); ++i) {
    if (plain->sections[i].size() < wanted[i].size()) expected = EntryState::kTooShort;
  }
  const File file = File::open(scratch_file("entry", bytes));
  REQUIRE(check_entry(file, {}, spans_of(wanted)) == expected);
  if (expected == EntryState::kGood && !plain->sections_intact) expected = EntryState::kDamaged;
  REQUIRE(read_entry(file, {}, spans_of(wanted)) == expected);

  if (expected != EntryState::kGood) return;
  for (size_t i = 0; i < wanted.size(); ++i) REQUIRE(plain->sections[i].starts_with(wanted[i]));
  REQUIRE(written_entry(plain->sections) == bytes);
}

}  // namespace

Target cache_entry_target() {
  using namespace std::string_literals;
  return {run_cache_entry,
          {"\3\0"s + written_entry({}), "\3\1\4" + written_entry({"page"}),
           "\3\3\2\0\5"s + written_entry({"ab", "", "history and drafter"})},
          {"LOCKPAGE", std::string(8, '\xFF'), std::string(16, '\0'), "\0\0\1\0\0\0\0\0"s},
          false};
}

}  // namespace lockstep::fuzz
