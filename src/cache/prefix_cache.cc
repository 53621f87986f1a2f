#include "cache/prefix_cache.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace lockstep {
namespace {

// All but the history.
constexpr std::array<PoolId, kPoolIds.size() - 1> kRestorePools = {kWindowPool, 2, 3};

// A restore point after page p is worth the largest power of two that divides p, which is how many
// pages it saves once the lesser ones have gone: under pressure every other point goes first, then
// every other one of the rest, and so on. The end of a turn outlasts them all, and a place where
// requests part counts as a turn for each.
constexpr uint64_t kMostSpacingWorth = 32;
constexpr uint64_t kTurnWorth = 64;
// More count as this many, so that what was once popular does not stay for ever.
constexpr int kMostForks = 4;
constexpr int kMostHits = 4;
// Of work for a disk that has stalled. What is dropped is made up for at a later turn's end.
constexpr size_t kMostBacklog = 1 << 14;

// Every history page saves the same work.
uint64_t page_worth(int hits) { return 1 + std::bit_width(static_cast<unsigned>(hits)); }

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

int PrefixCache::pages_in_memory(const Hold& hold) const {
  const auto cached = [&](const Digest& key) { return has_history(key); };
  return static_cast<int>(std::ranges::partition_point(hold.keys, cached) - hold.keys.begin());
}

bool PrefixCache::needs_disk(const Hold& hold, int limit) {
  const auto keys = std::span(hold.keys).first(limit / kPageTokens);
  int pages = std::min(pages_in_memory(hold), limit / kPageTokens);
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
    if (saving && fresh) save(node, PagePart::kHistory, node.pages);
    if (pages * kPageTokens <= first_whole) continue;
    const BlockTables point = restore_point_of(tables, pages * kPageTokens);
    keep_restore_point(node, point, pages);
    keep_fork(hold);
    if (saving) save(node, PagePart::kRestorePoint, point);
  }
}

void PrefixCache::mark_turn(const Hold& hold, int pages) {
  if (pages == 0) return;
  if (disk_.store() != nullptr) {
    if (hold.fork > 0 && hold.fork < pages) mend_disk(std::span(hold.keys).first(hold.fork));
    mend_disk(std::span(hold.keys).first(pages));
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
    idle_floor_ = std::get<0>(*idle_.begin());
    Node& least = *std::get<Node*>(*idle_.begin());
    idle_.erase(idle_.begin());
    if (least.before != nullptr) --least.before->successors;
    restore_points_.erase(least.rank);
    pools_.release_all(least.pages);
    nodes_.erase(Digest(least.key));
  }
  return true;
}

void PrefixCache::add_holders(std::vector<const BlockTables*>& holders) const {
  for (const auto& [key, node] : nodes_) holders.push_back(&node.pages);
}

void PrefixCache::audit() const {
  for (const auto& [key, node] : nodes_) {
    const Node* before = node.before;
    if (before == nullptr || before->users > 0) continue;
    if (node.users > 0 || before->idle_rank < node.idle_rank)
      fail("a cached page would outlast the one before it. Please report this fault.");
  }
  if (std::ssize(restore_points_) > max_restore_points_)
    fail("the restore points exceed their budget. Please report this fault.");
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
  if (node.users++ == 0) idle_.erase(node.idle_rank);
  hold.nodes.push_back(&node);
}

void PrefixCache::unpin_last(Hold& hold) {
  Node* node = hold.nodes.back();
  hold.nodes.pop_back();
  if (--node->users > 0) return;
  node->idle_rank = {idle_floor_ + page_worth(node->hits), ++clock_, node};
  idle_.insert(node->idle_rank);
}

// Takes in the first history page of the sequence that it has not pinned, which must be finished.
PrefixCache::Node& PrefixCache::adopt_next_page(Hold& hold, BlockTables& tables) {
  const Digest& key = hold.keys[hold.nodes.size()];
  int32_t& own = tables[kHistoryPool].pages[hold.nodes.size()];
  const auto [place, fresh] = nodes_.try_emplace(key);
  Node& node = place->second;
  if (fresh) {
    node.key = key;
    node.pages[kHistoryPool].pages = {own};
    node.before = hold.nodes.empty() ? nullptr : hold.nodes.back();
    if (node.before != nullptr) ++node.before->successors;
  }
  // If the page was there already it has the same bits, and the sequence gives up its copy.
  const int32_t shared = node.pages[kHistoryPool].pages[0];
  pools_[kHistoryPool].share(shared);
  if (!fresh) pools_[kHistoryPool].release(std::exchange(own, shared));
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
  count_hit(hold);
  return Progress::kDone;
}

void PrefixCache::count_hit(Hold& hold) {
  for (Node* node : hold.nodes) node->hits = std::min(node->hits + 1, kMostHits);
  if (disk_.store() != nullptr && !hold.nodes.empty())
    disk_.store()->count_hit(std::span(hold.keys).first(hold.nodes.size()));

  hold.fork = 0;
  const int seen = hold.match.seen / kPageTokens;
  int most = 1;
  for (int page = 0; page < seen; ++page) {
    Node* node = page < std::ssize(hold.nodes) ? hold.nodes[page] : find(hold.keys[page]);
    if (node == nullptr) break;
    if (page + 1 == seen && node->successors > 0)
      node->forks = std::min(node->forks + 1, kMostForks);
    if (node->forks < most) continue;
    hold.fork = page + 1;
    most = node->forks + 1;
  }
  keep_fork(hold);
}

// Those who share a prefix all need the point at its end, so it does not age while one of them
// runs.
void PrefixCache::keep_fork(const Hold& hold) {
  if (hold.fork == 0 || hold.fork > std::ssize(hold.nodes)) return;
  Node& node = *hold.nodes[hold.fork - 1];
  if (node.has_restore_point) rank(node, kTurnWorth * node.forks);
}

// Nothing passes the backlog, so a page reaches the disk after the one before it.
void PrefixCache::save(const Node& node, PagePart part, const BlockTables& tables) {
  if (!has_backlog() && try_save(node, part, tables)) return;
  queue([this, key = node.key, part] {
    return !in_memory(key, part) || try_save(nodes_.at(key), part, nodes_.at(key).pages);
  });
}

bool PrefixCache::try_save(const Node& node, PagePart part, const BlockTables& tables) {
  const Node* needed = part == PagePart::kHistory ? node.before : &node;
  return disk_.try_save(node.key, part, tables, needed != nullptr ? &needed->key : nullptr);
}

// Marks a prefix as used, and saves what the disk lacks of its history and its last restore point.
void PrefixCache::mend_disk(std::span<const Digest> prefix) {
  auto job = [this, keys = std::vector(prefix.begin(), prefix.end()), next = size_t{0},
              mended = false]() mutable {
    PageStore& store = *disk_.store();
    // First, or a full store would take the pages for too old to be worth room.
    if (next == 0) store.touch(keys);
    for (; next <= keys.size(); ++next) {
      const Digest& key = keys[std::min(next, keys.size() - 1)];
      const PagePart part = next < keys.size() ? PagePart::kHistory : PagePart::kRestorePoint;
      if (store.contains(key, part)) continue;
      if (!in_memory(key, part)) break;
      if (next > 0 && !store.contains(keys[next - 1], PagePart::kHistory)) break;
      if (!try_save(nodes_.at(key), part, nodes_.at(key).pages)) return false;
      mended = true;
    }
    if (mended) store.touch(keys);
    return true;
  };
  if (has_backlog() || !job()) queue(std::move(job));
}

void PrefixCache::queue(std::function<bool()> job) {
  if (backlog_.size() < kMostBacklog) backlog_.push_back(std::move(job));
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
