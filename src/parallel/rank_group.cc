#include "parallel/rank_group.h"

#include "base/error.h"

namespace lockstep {

void RankGroup::broadcast(std::span<std::byte> bytes, Wait wait) {
  const Place own = place();
  to_.assign(own.ranks, own.leads() ? bytes : std::span<std::byte>());
  from_.assign(own.ranks, {});
  to_[0] = {};
  if (!own.leads()) from_[0] = bytes;
  exchange(to_, from_, wait);
}

std::vector<std::string> RankGroup::all_gather(const std::string& own) {
  const int rank = place().rank;
  const int ranks = place().ranks;
  const auto gather = [&](const auto& bytes_of) {
    to_.assign(ranks, bytes_of(rank));
    from_.resize(ranks);
    for (int peer = 0; peer < ranks; ++peer) from_[peer] = bytes_of(peer);
    to_[rank] = from_[rank] = {};
    exchange(to_, from_, Wait::kIdle);
  };
  std::vector<uint64_t> sizes(ranks, own.size());
  gather([&](int peer) { return std::as_writable_bytes(std::span(&sizes[peer], 1)); });
  std::vector<std::string> all(ranks, own);
  for (int peer = 0; peer < ranks; ++peer) all[peer].resize(sizes[peer]);
  gather([&](int peer) { return std::as_writable_bytes(std::span(all[peer])); });
  return all;
}

void RankGroup::together(const std::function<void()>& action) {
  std::string problem;
  try {
    action();
  } catch (const std::exception& error) {
    problem = fmt::format("rank {}: {}", place().rank, error.what());
  }
  for (const std::string& each : all_gather(problem)) {
    if (!each.empty()) throw Error(each);
  }
}

void RankGroup::require_same(const std::string& what, const std::string& value,
                             const std::string& fix) {
  const std::vector<std::string> all = all_gather(value);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    fail("the ranks differ in their {}: rank 0 has {}, and rank {} has {}. {}", what, all[0], rank,
         all[rank], fix);
  }
}

}  // namespace lockstep
