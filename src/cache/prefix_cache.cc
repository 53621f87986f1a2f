#include "cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace lockstep {
namespace {

constexpr std::array kRestoreKinds = {kWindowPages, kShortStatePages};

// A restore point's worth is counted from that of the last one evicted, so all age. After page p it
// is the largest power of two that divides p: under pressure every other point goes first, then
// every other one of the rest, and so on. The end of a turn outlasts them all.
constexpr uint64_t kMostSpacingWorth = 32;
constexpr uint64_t kTurnWorth = 64;

uint64_t spacing_worth(int pages) { return std::min<uint64_t>(pages & -pages, kMostSpacingWorth); }

}  // namespace

PrefixCache::PrefixCache(PagePools& pools, int max_restore_points, Disk disk)
    : pools_(pools), max_restore_points_(max_restore_points), disk_(std::move(disk)) {}

int PrefixCache::restore_point_pages(PageKind kind, int window) {
  if (kind == kWindowPages) return ceil_div(window, kPageTokens);
  return kind == kShortStatePages ? 1 : 0;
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
    pools_[kHistoryPages].share(
        tables[kHistoryPages].pages.emplace_back(node->pages[kHistoryPages].pages[0]));
  }
  tables[kLongStatePages].first = pages;
  match.restored = pages * kPageTokens;
  match.from_disk = std::min(match.from_disk, match.restored);
  return match;
}

void PrefixCache::publish(Hold& hold, BlockTables& tables, int computed) {
  for (int number = static_cast<int>(hold.nodes.size()); number < computed / kPageTokens;
       ++number) {
    const Digest& key = hold.keys[number];
    Node* known = find(key);
    int32_t& own = tables[kHistoryPages].pages[number];
    Node& node = known != nullptr ? *known : insert(key, own);
    // If the page was there already it has the same bits, and the sequence gives up its copy.
    const int32_t shared = node.pages[kHistoryPages].pages[0];
    pools_[kHistoryPages].share(shared);
    if (known != nullptr) pools_[kHistoryPages].release(std::exchange(own, shared));
    pin(hold, node);

    const BlockTables point = restore_point_of(tables, (number + 1) * kPageTokens);
    keep_restore_point(node, point, number + 1);
    if (disk_.store == nullptr) continue;
    disk_.store->save(key, PagePart::kHistory, sections_of(node.pages, PagePart::kHistory));
    disk_.store->save(key, PagePart::kRestorePoint, sections_of(point, PagePart::kRestorePoint));
  }
}

void PrefixCache::mark_turn(const Hold& hold, int pages) {
  if (pages == 0) return;
  if (disk_.store != nullptr) disk_.store->touch(std::span(hold.keys).first(pages));
  if (hold.nodes[pages - 1]->has_restore_point()) rank(*hold.nodes[pages - 1], kTurnWorth);
}

void PrefixCache::release(Hold& hold) {
  while (!hold.nodes.empty()) unpin_last(hold);
}

bool PrefixCache::make_room(int history_pages) {
  PagePool& pool = pools_[kHistoryPages];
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
  if (node != nullptr && (part == PagePart::kHistory || node->has_restore_point())) return true;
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
  node.pages[kHistoryPages].pages = {page};
  node.idle_place = idle_.insert(idle_.end(), &node);
  return node;
}

// `tables` holds that part's pages and no others.
bool PrefixCache::load(const Digest& key, PagePart part, const BlockTables& tables) const {
  if (!disk_.store->load(key, part, sections_of(tables, part))) return false;
  for (const PageKind kind : kPageKinds) {
    for (const int32_t page : tables[kind].pages) {
      if (disk_.loaded) disk_.loaded(kind, page, disk_.bytes_of(kind, page));
    }
  }
  return true;
}

bool PrefixCache::pin_next_page(Hold& hold, Match& match) {
  const Digest& key = hold.keys[hold.nodes.size()];
  Node* node = find(key);
  if (node == nullptr) {
    if (disk_.store == nullptr || !make_room(1)) return false;
    BlockTables fresh;
    pools_.cover(fresh, kHistoryPages, kPageTokens);
    if (!load(key, PagePart::kHistory, fresh)) {
      pools_.release_all(fresh);
      return false;
    }
    node = &insert(key, fresh[kHistoryPages].pages[0]);
    match.from_disk += kPageTokens;
  }
  pin(hold, *node);
  return true;
}

bool PrefixCache::take_restore_point(Hold& hold, BlockTables& tables, Match& match) {
  Node& node = *hold.nodes.back();
  const int pages = static_cast<int>(hold.nodes.size());
  if (node.has_restore_point()) {
    for (const PageKind kind : kRestoreKinds) {
      tables[kind] = node.pages[kind];
      for (const int32_t page : tables[kind].pages) pools_[kind].share(page);
    }
  } else {
    for (const PageKind kind : kRestoreKinds) {
      tables[kind].first = pools_.first_needed_page(kind, pages * kPageTokens);
      pools_.cover(tables, kind, pages * kPageTokens);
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
  for (const PageKind kind : kRestoreKinds) {
    BlockTable& table = point[kind];
    table.first = pools_.first_needed_page(kind, end);
    while (table.end() * page_tokens(kind) < end)
      table.pages.push_back(tables[kind].at(table.end()));
  }
  return point;
}

void PrefixCache::keep_restore_point(Node& node, const BlockTables& point, int pages) {
  if (max_restore_points_ == 0) return;
  if (!node.has_restore_point()) {
    if (std::ssize(restore_points_) == max_restore_points_) {
      floor_ = std::get<0>(*restore_points_.begin());
      drop_restore_point(*std::get<Node*>(*restore_points_.begin()));
    }
    for (const PageKind kind : kRestoreKinds) {
      node.pages[kind] = point[kind];
      for (const int32_t page : point[kind].pages) pools_[kind].share(page);
    }
  }
  rank(node, spacing_worth(pages));
}

void PrefixCache::drop_restore_point(Node& node) {
  restore_points_.erase(std::exchange(node.rank, {}));
  for (const PageKind kind : kRestoreKinds) {
    for (const int32_t page : node.pages[kind].pages) pools_[kind].release(page);
    node.pages[kind] = {};
  }
}

void PrefixCache::rank(Node& node, uint64_t worth) {
  restore_points_.erase(node.rank);
  node.rank = {std::max(std::get<0>(node.rank), floor_ + worth), ++clock_, &node};
  restore_points_.insert(node.rank);
}

std::vector<std::span<std::byte>> PrefixCache::sections_of(const BlockTables& tables,
                                                           PagePart part) const {
  std::vector<std::span<std::byte>> sections;
  for (const PageKind kind : kPageKinds) {
    if ((kind == kHistoryPages) != (part == PagePart::kHistory)) continue;
    for (const int32_t page : tables[kind].pages) sections.push_back(disk_.bytes_of(kind, page));
  }
  return sections;
}

}  // namespace lockstep
