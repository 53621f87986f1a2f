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

// The restore points that lie before where a rebuild after so many pages would start.
int useless_points(const Cone& cone, int pages) {
  return cone.first_input(0, {pages * kPageTokens - 1, pages * kPageTokens}) / kPageTokens;
}

}  // namespace

PrefixCache::PrefixCache(PagePools& pools, int max_restore_points, Cone cone, Disk disk)
    : pools_(pools), max_restore_points_(max_restore_points), cone_(cone), disk_(std::move(disk)) {}

int PrefixCache::restore_point_pages(const PoolSpec& spec) {
  return ceil_div(spec.lookback, spec.page_tokens);
}

void PrefixCache::add_keys(Hold& hold, std::span<const int32_t> tokens) {
  while ((hold.keys.size() + 1) * kPageTokens <= tokens.size()) {
    const Digest before = hold.keys.empty() ? hold.salt : hold.keys.back();
    const auto page = tokens.subspan(hold.keys.size() * kPageTokens, kPageTokens);
    hold.keys.push_back(sha256({before, std::as_bytes(page)}));
  }
}

bool PrefixCache::needs_disk(const Hold& hold, int limit) {
  const auto keys = std::span(hold.keys).first(limit / kPageTokens);
  const auto cached = [&](const Digest& key) { return in_memory(key, PagePart::kHistory); };
  int pages = static_cast<int>(std::ranges::partition_point(keys, cached) - keys.begin());
  if (pages < std::ssize(keys) && on_disk(hold, pages, PagePart::kHistory)) return true;
  const int useless = useless_points(cone_, pages);
  for (; pages > useless && !in_memory(keys[pages - 1], PagePart::kRestorePoint); --pages) {
    if (on_disk(hold, pages - 1, PagePart::kRestorePoint)) return true;
  }
  return false;
}

void PrefixCache::match(Hold& hold, BlockTables& tables, int limit, bool use_disk) {
  const auto knows = [&](int number, PagePart part) {
    return in_memory(hold.keys[number], part) || (use_disk && on_disk(hold, number, part));
  };
  int pages = 0;
  while (pages < limit / kPageTokens && knows(pages, PagePart::kHistory)) ++pages;
  Match& found = hold.match;
  found.seen = pages * kPageTokens;
  const int useless = useless_points(cone_, pages);
  while (pages > useless && !knows(pages - 1, PagePart::kRestorePoint)) --pages;
  found.restored = pages > useless ? pages * kPageTokens : 0;
  found.reused = cone_ ? found.seen : found.restored;

  for (const Digest& key : std::span(hold.keys).first(found.reused / kPageTokens)) {
    Node* node = find(key);
    if (node == nullptr) break;
    pin(hold, *node);
    pools_[kHistoryPool].share(
        tables[kHistoryPool].pages.emplace_back(node->pages[kHistoryPool].pages[0]));
  }
}

// The history comes first, in as many reads as it takes, and then the restore point.
PrefixCache::Progress PrefixCache::restore(Hold& hold, BlockTables& tables) {
  const auto has_all_history = [&] {
    return std::ssize(hold.nodes) == hold.match.reused / kPageTokens;
  };
  if (reader_ == &hold) {
    if (disk_.reading()) return Progress::kReading;
    reader_ = nullptr;
    if (has_all_history()) {
      return take_restore_point(hold, tables) ? finish_restore(hold, tables) : Progress::kDamaged;
    }
    if (!take_history(hold, tables)) return Progress::kDamaged;
  }
  const int point = hold.match.restored / kPageTokens - 1;
  if (has_all_history() && point < 0) return finish_restore(hold, tables);
  if (has_all_history() && hold.nodes[point]->has_restore_point) {
    for (const PoolId id : kRestorePools) {
      tables[id] = hold.nodes[point]->pages[id];
      for (const int32_t page : tables[id].pages) pools_[id].share(page);
    }
    return finish_restore(hold, tables);
  }
  // A read that was given up still has the staging memory.
  if (!disk_.reading()) start_read(hold);
  return Progress::kReading;
}

void PrefixCache::publish(Hold& hold, BlockTables& tables, Range positions, int first_whole) {
  const bool saving = disk_.store() != nullptr;
  for (int pages = positions.begin / kPageTokens + 1; pages <= positions.end / kPageTokens;
       ++pages) {
    const bool fresh = std::ssize(hold.nodes) < pages;
    Node& node = fresh ? adopt_next_page(hold, tables) : *hold.nodes[pages - 1];
    if (saving && fresh) save(node.key, PagePart::kHistory, node.pages);
    if (pages * kPageTokens <= first_whole) continue;
    const BlockTables point = restore_point_of(tables, pages * kPageTokens);
    keep_restore_point(node, point, pages);
    if (saving) save(node.key, PagePart::kRestorePoint, point);
  }
}

void PrefixCache::mark_turn(const Hold& hold, int pages) {
  if (pages == 0) return;
  const auto prefix = std::span(hold.keys).first(pages);
  if (has_backlog()) {
    // It must follow the prefix's saves, or they would date its end later than its start.
    backlog_.emplace_back([this, keys = std::vector(prefix.begin(), prefix.end())] {
      disk_.store()->touch(keys);
      return true;
    });
  } else if (disk_.store() != nullptr) {
    disk_.store()->touch(prefix);
  }
  if (hold.nodes[pages - 1]->has_restore_point) rank(*hold.nodes[pages - 1], kTurnWorth);
}

void PrefixCache::release(Hold& hold) {
  if (reader_ == &hold) reader_ = nullptr;
  while (!hold.nodes.empty()) unpin_last(hold);
}

void PrefixCache::save_backlog() {
  while (has_backlog() && backlog_.front()()) backlog_.pop_front();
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

bool PrefixCache::in_memory(const Digest& key, PagePart part) {
  const Node* node = find(key);
  return node != nullptr && (part == PagePart::kHistory || node->has_restore_point);
}

bool PrefixCache::on_disk(const Hold& hold, int number, PagePart part) {
  return disk_.store() != nullptr && number < hold.disk_pages &&
         disk_.store()->contains(hold.keys[number], part);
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

// Takes in the first history page of the sequence that it has not pinned, which must be finished.
PrefixCache::Node& PrefixCache::adopt_next_page(Hold& hold, BlockTables& tables) {
  const Digest& key = hold.keys[hold.nodes.size()];
  int32_t& own = tables[kHistoryPool].pages[hold.nodes.size()];
  Node* known = find(key);
  Node& node = known != nullptr ? *known : insert(key, own);
  // If the page was there already it has the same bits, and the sequence gives up its copy.
  const int32_t shared = node.pages[kHistoryPool].pages[0];
  pools_[kHistoryPool].share(shared);
  if (known != nullptr) pools_[kHistoryPool].release(std::exchange(own, shared));
  pin(hold, node);
  return node;
}

void PrefixCache::start_read(const Hold& hold) {
  reader_ = &hold;
  const auto reused = std::span(hold.keys).first(hold.match.reused / kPageTokens);
  if (hold.nodes.size() < reused.size()) {
    disk_.read_history(reused.subspan(hold.nodes.size()));
    return;
  }
  const int pages = hold.match.restored / kPageTokens;
  // With the earlier ones, so that a long run of useless points costs one read and not one each.
  std::vector<PageTransfer::StoredPoint> candidates(pages);
  for (int end = pages * kPageTokens; PageTransfer::StoredPoint & point : candidates) {
    point.key = hold.keys[end / kPageTokens - 1];
    for (const PoolId id : kRestorePools) {
      point.pages[id] = pools_.end_page(id, end) - pools_.first_needed_page(id, end);
    }
    end -= kPageTokens;
  }
  disk_.read_restore_point(std::move(candidates));
}

bool PrefixCache::take_history(Hold& hold, BlockTables& tables) {
  for (int index = 0; index < disk_.staged(); ++index) {
    disk_.write_history(index, tables[kHistoryPool].pages[hold.nodes.size()]);
    adopt_next_page(hold, tables);
    hold.match.from_disk += kPageTokens;
  }
  if (disk_.failed() > 0) hold.disk_pages = static_cast<int>(hold.nodes.size());
  return disk_.failed() == 0;
}

bool PrefixCache::take_restore_point(Hold& hold, BlockTables& tables) {
  if (disk_.failed() > 0) {
    hold.disk_pages = hold.match.restored / kPageTokens - disk_.failed();
    return false;
  }
  pools_.start_at(tables, hold.match.restored);
  for (const PoolId id : kRestorePools) pools_.cover(tables, id, hold.match.restored);
  disk_.write_restore_point(tables);
  hold.match.from_disk = std::max(hold.match.from_disk, kPageTokens);
  return true;
}

PrefixCache::Progress PrefixCache::finish_restore(Hold& hold, const BlockTables& tables) {
  const int pages = hold.match.restored / kPageTokens;
  if (pages > 0) keep_restore_point(*hold.nodes[pages - 1], tables, pages);
  hold.match.from_disk = std::min(hold.match.from_disk, hold.match.reused);
  hold.disk_pages = INT_MAX;
  return Progress::kDone;
}

// Nothing passes the backlog, and memory loses a prefix from its end, so what is never saved leaves
// no gap in a prefix's history.
void PrefixCache::save(const Digest& key, PagePart part, const BlockTables& tables) {
  if (!has_backlog() && disk_.try_save(key, part, tables)) return;
  backlog_.emplace_back([this, key, part] {
    return !in_memory(key, part) || disk_.try_save(key, part, nodes_.at(key).pages);
  });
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

}  // namespace lockstep
