#pragma once

#include <climits>
#include <deque>
#include <functional>
#include <map>
#include <set>

#include "base/rows.h"
#include "cache/cone.h"
#include "cache/page_transfer.h"

namespace lockstep {

// Finds the pages of prompts seen before. A finished page is never written again, so sequences
// share it by reference. Its history alone is not enough to resume from: that also takes a restore
// point, which is the window and compressor state at the page's end. Those are much larger, and
// have a budget of their own. A model with a cone can do without, and rebuild its windows.
class PrefixCache {
  struct Node;

 public:
  using Disk = PageTransfer::Disk;

  // In tokens.
  struct Match {
    int seen = 0;
    int reused = 0;    // of history
    int restored = 0;  // where the restore point is; 0 for none. Without a cone, it is `reused`.
    int from_disk = 0;
  };

  // A sequence's claim on its prefix.
  struct Hold {
    std::vector<Digest> keys;  // of each whole page, standing for all tokens up to its end
    std::vector<Node*> nodes;  // of the pages that are in the cache
    Match match;
    int disk_pages = INT_MAX;  // how many may come from the disk; damage lowers it
    Digest salt{};             // what the first key is chained to
    int fork = 0;              // the pages before the place where most have left its prefix
  };

  enum class Progress { kDone, kReading, kDamaged };

  // The pools must have room for the restore points beyond the running sequences' own pages.
  PrefixCache(PagePools& pools, int max_restore_points, Cone cone, Disk disk);

  // The pages of a pool that one restore point may hold.
  static int restore_point_pages(const PoolSpec& spec);
  static void add_keys(Hold& hold, std::span<const int32_t> tokens);

  // How many of its first pages have their history in memory. Quick.
  int pages_in_memory(const Hold& hold) const;
  // Whether the disk may have more of the first `limit` tokens than memory has. Quick.
  bool needs_disk(const Hold& hold, int limit);
  // Sets hold.match to what can be used of the first `limit` tokens, and gives a sequence without
  // pages the part of that history that is in memory. Only one at a time may use the disk.
  void match(Hold& hold, BlockTables& tables, int limit, bool use_disk);
  // Gives it the rest of its state, once its history table covers the match. After kReading, call
  // again later. After kDamaged, release the sequence: its next match will avoid the damage.
  Progress restore(Hold& hold, BlockTables& tables);
  // Takes in the pages that a step has finished, with a restore point after each whose last
  // position is `first_whole` or later. Call it before passed pages are released.
  void publish(Hold& hold, BlockTables& tables, Range positions, int first_whole);
  // Says that a turn ends in the page after the first `pages`, so the next will resume there.
  // Saves whatever of those pages the disk lacks.
  void mark_turn(const Hold& hold, int pages);
  void release(Hold& hold);

  // What the disk had no room for is saved later, in order, if it is still in memory by then.
  void save_backlog();
  bool has_backlog() const { return !backlog_.empty(); }

  // Evicts until the pool has that many free history pages; if it cannot, evicts nothing.
  bool make_room(int history_pages);
  int idle_pages() const { return static_cast<int>(idle_.size()); }
  bool keeps_restore_points() const { return max_restore_points_ > 0 || disk_.store() != nullptr; }
  bool has_history(const Digest& key) const { return nodes_.contains(key); }

  void add_holders(std::vector<const BlockTables*>& holders) const;
  // Throws if a page could outlast the one before it, or the restore points exceed their budget.
  void audit() const;

 private:
  // Pages, and restore points, leave in this order: by worth, then by age. A worth is counted from
  // that of the last one evicted, so all age.
  using Rank = std::tuple<uint64_t, uint64_t, Node*>;

  struct Node {
    Digest key{};
    BlockTables pages;       // one of history, and those of the restore point if there is one
    Node* before = nullptr;  // the previous page
    int successors = 0;
    int users = 0;
    int hits = 0;
    int forks = 0;  // requests that have left a longer prefix here
    Rank idle_rank{};
    bool has_restore_point = false;
    Rank rank{};
  };

  Node* find(const Digest& key);
  bool in_memory(const Digest& key, PagePart part);
  bool on_disk(const Hold& hold, int number, PagePart part);
  void pin(Hold& hold, Node& node);
  void unpin_last(Hold& hold);
  Node& adopt_next_page(Hold& hold, BlockTables& tables);
  void start_read(const Hold& hold);
  bool take_history(Hold& hold, BlockTables& tables);
  bool take_restore_point(Hold& hold, BlockTables& tables);
  Progress finish_restore(Hold& hold, const BlockTables& tables);
  void count_hit(Hold& hold);
  void keep_fork(const Hold& hold);
  void save(const Node& node, PagePart part, const BlockTables& tables);
  bool try_save(const Node& node, PagePart part, const BlockTables& tables);
  void mend_disk(std::span<const Digest> prefix);
  void queue(std::function<bool()> job);
  BlockTables restore_point_of(const BlockTables& tables, int end) const;
  void keep_restore_point(Node& node, const BlockTables& point, int pages);
  void drop_restore_point(Node& node);
  void rank(Node& node, uint64_t worth);

  PagePools& pools_;
  const int max_restore_points_;
  const Cone cone_;
  PageTransfer disk_;
  const Hold* reader_ = nullptr;  // whom the last read is for, unless it has been taken or given up
  std::deque<std::function<bool()>> backlog_;  // each returns false if it has to wait for room
  std::map<Digest, Node> nodes_;
  // Nodes that no sequence holds. A page has no more hits than the one before it, and is let go
  // sooner, so it leaves first.
  std::set<Rank> idle_;
  uint64_t idle_floor_ = 0;  // the worth of the last page evicted
  std::set<Rank> restore_points_;
  uint64_t floor_ = 0;  // the worth of the last restore point evicted
  uint64_t clock_ = 0;
};

}  // namespace lockstep
