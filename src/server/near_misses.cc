#include "server/near_misses.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "base/hash.h"

namespace lockstep {
namespace {

constexpr size_t kMostPrompts = 16;
// Less than a page of the cache is no loss to speak of.
constexpr size_t kLeastRepeated = 128;
constexpr size_t kRunTokens = 16;
constexpr size_t kMostRunsCompared = size_t{1} << 16;

uint64_t hash_of_run(std::span<const int32_t> tokens, size_t start) {
  return checksum(std::as_bytes(tokens.subspan(start, kRunTokens)));
}

// Sorted. They start at every token, so a shift of the text does not matter.
std::vector<uint64_t> runs_in(std::span<const int32_t> tokens) {
  std::vector<uint64_t> runs;
  for (size_t at = 0; at + kRunTokens <= tokens.size() && at < kMostRunsCompared; ++at) {
    runs.push_back(hash_of_run(tokens, at));
  }
  std::ranges::sort(runs);
  return runs;
}

// The share of `earlier` that is among `runs`, judged by its start.
double share_repeated(std::span<const int32_t> earlier, const std::vector<uint64_t>& runs) {
  const size_t count = std::min(earlier.size(), kMostRunsCompared) / kRunTokens;
  size_t found = 0;
  for (size_t run = 0; run < count; ++run) {
    found += std::ranges::binary_search(runs, hash_of_run(earlier, run * kRunTokens)) ? 1 : 0;
  }
  return static_cast<double>(found) / static_cast<double>(count);
}

}  // namespace

RecentPrompts::Entries RecentPrompts::remember(std::span<const int32_t> tokens,
                                               const std::string& salt) {
  auto entry = std::make_shared<const Entry>(Entry{{tokens.begin(), tokens.end()}, salt});
  const std::lock_guard lock(mutex_);
  Entries before = entries_;
  entries_.push_front(std::move(entry));
  size_t total = 0;
  for (const auto& each : entries_) total += each->tokens.size();
  for (; entries_.size() > kMostPrompts || total * sizeof(int32_t) > capacity_;
       entries_.pop_back()) {
    total -= entries_.back()->tokens.size();
  }
  return before;
}

std::optional<NearMiss> RecentPrompts::add(std::span<const int32_t> tokens,
                                           const std::string& salt) {
  if (tokens.size() < kLeastRepeated) return std::nullopt;
  const Entries earlier = remember(tokens, salt);
  // The cache serves the longest common prefix, so only the prompts that have it tell of a loss.
  size_t position = 0;
  std::vector<std::span<const int32_t>> rests;
  for (const auto& entry : earlier) {
    if (entry->salt != salt) continue;
    const auto common =
        static_cast<size_t>(std::ranges::mismatch(tokens, entry->tokens).in1 - tokens.begin());
    if (common > position) rests.clear();
    position = std::max(position, common);
    if (common == position && entry->tokens.size() >= common + kLeastRepeated) {
      rests.push_back(std::span(entry->tokens).subspan(common));
    }
  }
  if (rests.empty()) return std::nullopt;

  const std::vector<uint64_t> runs = runs_in(tokens.subspan(position));
  for (const std::span<const int32_t> rest : rests) {
    const double share = share_repeated(rest, runs);
    const size_t repeated = std::min(static_cast<size_t>(share * static_cast<double>(rest.size())),
                                     tokens.size() - position);
    if (share >= 0.5 && repeated >= kLeastRepeated) return NearMiss{position, repeated};
  }
  return std::nullopt;
}

std::string describe_near_miss(const NearMiss& miss, std::span<const int32_t> tokens,
                               std::span<const int32_t> turn_marks) {
  const auto is_mark = [&](int32_t token) { return std::ranges::count(turn_marks, token) > 0; };
  const auto turn = std::ranges::count_if(tokens.first(miss.position), is_mark);
  const auto turns = std::ranges::count_if(tokens, is_mark);
  std::string place;
  if (turn > 0) {
    place = fmt::format(", in turn {} of {}", turn, turns);
  } else if (turns > 0) {
    place = ", in the effort text, the system message or the tools";
  }
  return fmt::format(
      "near miss of the prefix cache: this prompt of {} tokens parts from a recent one at token "
      "{}{}. About {} later tokens are the same, and are computed again.",
      tokens.size(), miss.position, place, miss.repeated);
}

}  // namespace lockstep
