#pragma once

// Who holds which cache page. A page holds a fixed run of positions for every layer; what its bytes
// mean is the model's business.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

enum PageKind {
  kWindowPages,      // window rows
  kHistoryPages,     // compressed entries of both ratios, and the indexer's keys
  kShortStatePages,  // what the ratio-4 compressors keep of each token
  kLongStatePages,   // what the ratio-128 compressors keep of each token
};
inline constexpr std::array kPageKinds = {kWindowPages, kHistoryPages, kShortStatePages,
                                          kLongStatePages};
template <typename T>
using PerKind = std::array<T, kPageKinds.size()>;

inline constexpr int kPageTokens = 128;
inline constexpr int kGroupTokens = 4;

constexpr int page_tokens(PageKind kind) {
  return kind == kShortStatePages ? kGroupTokens : kPageTokens;
}

// The first position that a sequence still needs once it has computed `computed` tokens. Everything
// is stored by position and never overwritten by a later one, so undoing rejected drafts is only a
// matter of lowering that count.
int first_needed_position(PageKind kind, int computed, int window);

// Counts references to a fixed number of pages.
class PagePool {
 public:
  explicit PagePool(int pages = 0);

  int capacity() const { return static_cast<int>(references_.size()); }
  int available() const { return static_cast<int>(free_.size()); }
  int references(int32_t page) const { return references_[page]; }

  // The page freed last, or else the lowest, so that little of the pool becomes resident.
  int32_t take();
  void share(int32_t page);
  void release(int32_t page);

 private:
  std::vector<int32_t> references_;
  std::vector<int32_t> free_;
};

// The pages of a run of positions: pages[i] is the sequence's page number first + i.
struct BlockTableView {
  int first = 0;
  std::span<const int32_t> pages;
};

struct BlockTable {
  int first = 0;
  std::vector<int32_t> pages;

  int end() const { return first + static_cast<int>(pages.size()); }
  int32_t at(int number) const { return pages[number - first]; }
};

using BlockTables = PerKind<BlockTable>;

PerKind<BlockTableView> view_of(const BlockTables& tables);

// The most that running sequences hold of each kind but history.
struct WorkingSet {
  int sequences = 1;
  int step_rows = 1;
  int window = 1;
  int lookahead = 0;  // window positions that a drafter writes past the step's rows

  int pages(PageKind kind) const;
};

class PagePools {
 public:
  PagePools(const PerKind<int>& pages, int window);

  PagePool& operator[](PageKind kind) { return pools_[kind]; }
  const PagePool& operator[](PageKind kind) const { return pools_[kind]; }
  int first_needed_page(PageKind kind, int computed) const {
    return first_needed_position(kind, computed, window_) / page_tokens(kind);
  }

  // Adds pages until the table covers the positions below `end`. The pool must have them.
  void cover(BlockTables& tables, PageKind kind, int end);
  // Drops the pages that no position from `computed` on needs.
  void release_passed(BlockTables& tables, int computed);
  void release_all(BlockTables& tables);

  // Throws unless every page has exactly the references that `holders` make to it.
  void audit(std::span<const BlockTables* const> holders) const;

 private:
  PerKind<PagePool> pools_;
  int window_;
};

}  // namespace lockstep
