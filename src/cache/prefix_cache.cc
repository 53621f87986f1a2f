#include "cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace lockstep {
namespace {

// All but the history.
constexpr std::array<PoolId, kPoolIds.size() - 1> kRestorePools = {kWindowPool, 2, 3};

// A restore point's worth is counted from that of the last one evicted, so all age. After page p it
// is the largest power of two that divides p: under pressure every other point goes first, then
// every other one of the rest, and so on. The end of a turn outlasts them all.
constexpr uint64_t kMostSpacingWorth = 32;
constexpr uint64_t kTurnWorth = 64;

uint64_t spacing_worth(int pages) { return std::min<uint64_t>(pages & -pages, kMostSpacingWorth); }

// In the order in which they lie on disk.
template <typename Body>
void for_pages_of(PagePart part, const BlockTables& tables, const Body& body) {
  for (const PoolId id : kPoolIds) {
    if ((id == kHistoryPool) != (part == PagePart::kHistory)) continue;
    for (const int32_t page : tables[id].pages) body(id, page);
  }
}

}  // namespace

PrefixCache::PrefixCache(PagePools& pools, int max_restore_points, Disk disk)
    : pools_(pools), max_restore_points_(max_restore_points), disk_(std::move(disk)) {}

int PrefixCache::restore_point_pages(const PoolSpec& spec) {
  return ceil_div(spec.lookback, spec.page_tokens);
}

void PrefixCache::add_keys(Hold& hold, std::span<const int32_t> tokens) {
  while ((hold.keys.size() + 1) * kPageTokens <= tokens.size()) {
    const Digest before = hold.keys.empty() ? Digest{} : hold.keys.back();
    const auto page = tokens.subspan(hold.keys.size() * kPageTokens, kPageTokens);
    hold.keys.push_back(sha256({before, std::as_bytes(page)}));
  }
}

PrefixCache::Match PrefixCache::restore(Hold& hold, BlockTables& tables, int limit) {
  int pages = 0;
  while (pages < limit / kPageTokens && knows(hold.keys[pages], PagePart::kHistory)) ++pages;
  Match match = {.seen = pages * kPageTokens};

  // A part on disk may turn out to be damaged, and then an earlier restore point has to do.
  for (; pages > 0; --pages) {
    if (!knows(hold.keys[pages - 1], PagePart::kRestorePoint)) continue;
    while (std::ssize(hold.nodes) > pages) unpin_last(hold);
    while (std::ssize(hold.nodes) < pages && pin_next_page(hold, match)) continue;
    if (std::ssize(hold.nodes) < pages) {
      pages = static_cast<int>(hold.nodes.size()) + 1;
    } else if (take_restore_point(hold, tables, match)) {
      break;
    }
  }
  while (std::ssize(hold.nodes) > pages) unpin_last(hold);

  for (const Node* node : hold.nodes) {
    pools_[kHistoryPool].share(
        tables[kHistoryPool].pages.emplace_back(node->pages[kHistoryPool].pages[0]));
  }
  match.restored = pages * kPageTokens;
  match.from_disk = std::min(match.from_disk, match.restored);
  return match;
}

void PrefixCache::publish(Hold& hold, BlockTables& tables, int computed) {
  for (int number = static_cast<int>(hold.nodes.size()); number < computed / kPageTokens;
       ++number) {
    const Digest& key = hold.keys[number];
    Node* known = find(key);
    int32_t& own = tables[kHistoryPool].pages[number];
    Node& node = known != nullptr ? *known : insert(key, own);
    // If the page was there already it has the same bits, and the sequence gives up its copy.
    const int32_t shared = node.pages[kHistoryPool].pages[0];
    pools_[kHistoryPool].share(shared);
    if (known != nullptr) pools_[kHistoryPool].release(std::exchange(own, shared));
    pin(hold, node);

    const BlockTables point = restore_point_of(tables, (number + 1) * kPageTokens);
    keep_restore_point(node, point, number + 1);
    if (disk_.store == nullptr) continue;
    save(key, PagePart::kHistory, node.pages);
    save(key, PagePart::kRestorePoint, point);
  }
}

void PrefixCache::mark_turn(const Hold& hold, int pages) {
  if (pages == 0) return;
  if (disk_.store != nullptr) disk_.store->touch(std::span(hold.keys).first(pages));
  if (hold.nodes[pages - 1]->has_restore_point) rank(*hold.nodes[pages - 1], kTurnWorth);
}

void PrefixCache::release(Hold& hold) {
  while (!hold.nodes.empty()) unpin_last(hold);
}

bool PrefixCache::make_room(int history_pages) {
  PagePool& pool = pools_[kHistoryPool];
  if (pool.available() + idle_pages() < history_pages) return false;
  while (pool.available() < history_pages) {
    Node& oldest = *idle_.front();
    idle_.pop_front();
    restore_points_.erase(oldest.rank);
    pools_.release_all(oldest.pages);
    nodes_.erase(Digest(oldest.key));
  }
  return true;
}

void PrefixCache::add_holders(std::vector<const BlockTables*>& holders) const {
  for (const auto& [key, node] : nodes_) holders.push_back(&node.pages);
}

PrefixCache::Node* PrefixCache::find(const Digest& key) {
  const auto found = nodes_.find(key);
  return found == nodes_.end() ? nullptr : &found->second;
}

bool PrefixCache::knows(const Digest& key, PagePart part) {
  const Node* node = find(key);
  if (node != nullptr && (part == PagePart::kHistory || node->has_restore_point)) return true;
  return disk_.store != nullptr && disk_.store->contains(key, part);
}

void PrefixCache::pin(Hold& hold, Node& node) {
  if (node.users++ == 0) idle_.erase(node.idle_place);
  hold.nodes.push_back(&node);
}

void PrefixCache::unpin_last(Hold& hold) {
  Node* node = hold.nodes.back();
  hold.nodes.pop_back();
  if (--node->users == 0) node->idle_place = idle_.insert(idle_.end(), node);
}

// The node takes over one reference to the page.
PrefixCache::Node& PrefixCache::insert(const Digest& key, int32_t page) {
  Node& node = nodes_[key];
  node.key = key;
  node.pages[kHistoryPool].pages = {page};
  node.idle_place = idle_.insert(idle_.end(), &node);
  return node;
}

bool PrefixCache::load(const Digest& key, PagePart part, const BlockTables& tables) {
  const std::vector<std::span<std::byte>> sections = staging_for(tables, part);
  if (!disk_.store->load(key, part, sections)) return false;
  auto section = sections.begin();
  for_pages_of(part, tables,
               [&](PoolId id, int32_t page) { disk_.write_page(id, page, *section++); });
  return true;
}

void PrefixCache::save(const Digest& key, PagePart part, const BlockTables& tables) {
  const std::vector<std::span<std::byte>> sections = staging_for(tables, part);
  auto section = sections.begin();
  for_pages_of(part, tables,
               [&](PoolId id, int32_t page) { disk_.read_page(id, page, *section++); });
  disk_.store->save(key, part, sections);
}

bool PrefixCache::pin_next_page(Hold& hold, Match& match) {
  const Digest& key = hold.keys[hold.nodes.size()];
  Node* node = find(key);
  if (node == nullptr) {
    if (disk_.store == nullptr || !make_room(1)) return false;
    BlockTables fresh;
    pools_.cover(fresh, kHistoryPool, kPageTokens);
    if (!load(key, PagePart::kHistory, fresh)) {
      pools_.release_all(fresh);
      return false;
    }
    node = &insert(key, fresh[kHistoryPool].pages[0]);
    match.from_disk += kPageTokens;
  }
  pin(hold, *node);
  return true;
}

bool PrefixCache::take_restore_point(Hold& hold, BlockTables& tables, Match& match) {
  Node& node = *hold.nodes.back();
  const int pages = static_cast<int>(hold.nodes.size());
  if (node.has_restore_point) {
    for (const PoolId id : kRestorePools) {
      tables[id] = node.pages[id];
      for (const int32_t page : tables[id].pages) pools_[id].share(page);
    }
  } else {
    for (const PoolId id : kRestorePools) {
      tables[id].first = pools_.first_needed_page(id, pages * kPageTokens);
      pools_.cover(tables, id, pages * kPageTokens);
    }
    if (!load(node.key, PagePart::kRestorePoint, tables)) {
      pools_.release_all(tables);
      return false;
    }
    match.from_disk = std::max(match.from_disk, kPageTokens);
  }
  keep_restore_point(node, tables, pages);
  return true;
}

// The pages of `tables` that make the restore point at `end`. They gain no reference.
BlockTables PrefixCache::restore_point_of(const BlockTables& tables, int end) const {
  BlockTables point;
  for (const PoolId id : kRestorePools) {
    BlockTable& table = point[id];
    table.first = pools_.first_needed_page(id, end);
    while (table.end() < pools_.end_page(id, end))
      table.pages.push_back(tables[id].at(table.end()));
  }
  return point;
}

void PrefixCache::keep_restore_point(Node& node, const BlockTables& point, int pages) {
  if (max_restore_points_ == 0) return;
  if (!node.has_restore_point) {
    if (std::ssize(restore_points_) == max_restore_points_) {
      floor_ = std::get<0>(*restore_points_.begin());
      drop_restore_point(*std::get<Node*>(*restore_points_.begin()));
    }
    for (const PoolId id : kRestorePools) {
      node.pages[id] = point[id];
      for (const int32_t page : point[id].pages) pools_[id].share(page);
    }
    node.has_restore_point = true;
  }
  rank(node, spacing_worth(pages));
}

void PrefixCache::drop_restore_point(Node& node) {
  restore_points_.erase(std::exchange(node.rank, {}));
  node.has_restore_point = false;
  for (const PoolId id : kRestorePools) {
    for (const int32_t page : node.pages[id].pages) pools_[id].release(page);
    node.pages[id] = {};
  }
}

void PrefixCache::rank(Node& node, uint64_t worth) {
  restore_points_.erase(node.rank);
  node.rank = {std::max(std::get<0>(node.rank), floor_ + worth), ++clock_, &node};
  restore_points_.insert(node.rank);
}

// A section for each of the part's pages.
std::vector<std::span<std::byte>> PrefixCache::staging_for(const BlockTables& tables,
                                                           PagePart part) {
  size_t bytes = 0;
  for_pages_of(part, tables, [&](PoolId id, int32_t /*page*/) { bytes += disk_.page_bytes[id]; });
  staging_.resize(std::max(staging_.size(), bytes));
  std::vector<std::span<std::byte>> sections;
  std::byte* next = staging_.data();
  for_pages_of(part, tables, [&](PoolId id, int32_t /*page*/) {
    next += sections.emplace_back(next, disk_.page_bytes[id]).size();
  });
  return sections;
}

}  // namespace lockstep
