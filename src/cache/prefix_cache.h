#pragma once

#include <functional>
#include <list>
#include <map>
#include <set>

#include "cache/page_store.h"
#include "cache/pages.h"

namespace lockstep {

// Finds the pages of prompts seen before. A finished page is never written again, so sequences
// share it by reference. Its history alone is not enough to resume from: that also takes a restore
// point, which is the window and compressor state at the page's end. Those are much larger, and
// have a budget of their own.
class PrefixCache {
  struct Node;

 public:
  // A sequence's claim on its prefix.
  struct Hold {
    std::vector<Digest> keys;  // of each whole page, standing for all tokens up to its end
    std::vector<Node*> nodes;  // of the pages that are in the cache
  };

  // In tokens.
  struct Match {
    int seen = 0;
    int restored = 0;
    int from_disk = 0;
  };

  struct Disk {
    PageStore* store = nullptr;
    PerPool<size_t> page_bytes{};  // that are stored, from the start of each page
    std::function<void(PoolId id, int32_t page, std::span<std::byte> bytes)> read_page{};
    std::function<void(PoolId id, int32_t page, std::span<std::byte> bytes)> write_page{};
  };

  // The pools must have room for the restore points beyond the running sequences' own pages.
  PrefixCache(PagePools& pools, int max_restore_points, Disk disk);

  // The pages of a pool that one restore point may hold.
  static int restore_point_pages(const PoolSpec& spec);
  static void add_keys(Hold& hold, std::span<const int32_t> tokens);

  // Gives a sequence without pages all its state at the last restore point within `limit` tokens.
  Match restore(Hold& hold, BlockTables& tables, int limit);
  // Takes in the pages that a sequence has finished. Call it before passed pages are released.
  void publish(Hold& hold, BlockTables& tables, int computed);
  // Says that a turn ends in the page after the first `pages`, so the next will resume there.
  void mark_turn(const Hold& hold, int pages);
  void release(Hold& hold);

  // Evicts until the pool has that many free history pages; if it cannot, evicts nothing.
  bool make_room(int history_pages);
  int idle_pages() const { return static_cast<int>(idle_.size()); }
  bool can_restore() const { return max_restore_points_ > 0 || disk_.store != nullptr; }

  void add_holders(std::vector<const BlockTables*>& holders) const;

 private:
  // Restore points leave in this order: by worth, then by age.
  using Rank = std::tuple<uint64_t, uint64_t, Node*>;

  struct Node {
    Digest key{};
    BlockTables pages;  // one of history, and those of the restore point if there is one
    int users = 0;
    std::list<Node*>::iterator idle_place;
    bool has_restore_point = false;
    Rank rank{};
  };

  Node* find(const Digest& key);
  bool knows(const Digest& key, PagePart part);
  void pin(Hold& hold, Node& node);
  void unpin_last(Hold& hold);
  Node& insert(const Digest& key, int32_t page);
  bool load(const Digest& key, PagePart part, const BlockTables& tables);
  void save(const Digest& key, PagePart part, const BlockTables& tables);
  bool pin_next_page(Hold& hold, Match& match);
  bool take_restore_point(Hold& hold, BlockTables& tables, Match& match);
  BlockTables restore_point_of(const BlockTables& tables, int end) const;
  void keep_restore_point(Node& node, const BlockTables& point, int pages);
  void drop_restore_point(Node& node);
  void rank(Node& node, uint64_t worth);
  std::vector<std::span<std::byte>> staging_for(const BlockTables& tables, PagePart part);

  PagePools& pools_;
  const int max_restore_points_;
  const Disk disk_;
  std::vector<std::byte> staging_;  // between the pages and the store
  std::map<Digest, Node> nodes_;
  // Nodes that no sequence holds, least recently used first. A page always precedes its prefix.
  std::list<Node*> idle_;
  std::set<Rank> restore_points_;
  uint64_t floor_ = 0;  // the worth of the last restore point evicted
  uint64_t clock_ = 0;
};

}  // namespace lockstep
