#include "cache/pages.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "base/error.h"
#include "base/integers.h"

namespace lockstep {

int first_needed_position(PageKind kind, int computed, int window) {
  switch (kind) {
    case kWindowPages:
      return std::max(0, computed - window);
    case kShortStatePages:  // an entry also pools the group before its own
      return std::max(0, (computed / kGroupTokens - 1) * kGroupTokens);
    case kLongStatePages:
      return computed / kPageTokens * kPageTokens;
    default:
      return 0;
  }
}

PagePool::PagePool(int pages) : references_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int32_t PagePool::take() {
  if (free_.empty()) throw std::logic_error("a page pool ran dry");
  const int32_t page = free_.back();
  free_.pop_back();
  references_[page] = 1;
  return page;
}

void PagePool::share(int32_t page) {
  if (references_[page]++ == 0) throw std::logic_error("a free page was shared");
}

void PagePool::release(int32_t page) {
  if (references_[page] == 0) throw std::logic_error("a free page was released");
  if (--references_[page] == 0) free_.push_back(page);
}

PerKind<BlockTableView> view_of(const BlockTables& tables) {
  PerKind<BlockTableView> views;
  for (const PageKind kind : kPageKinds) views[kind] = {tables[kind].first, tables[kind].pages};
  return views;
}

int WorkingSet::pages(PageKind kind) const {
  // Besides its share of the step's rows, a sequence has a partial page at either end.
  int each = 2;
  if (kind == kWindowPages) each += ceil_div(window + lookahead, kPageTokens);
  if (kind == kShortStatePages) each += 1 + ceil_div(lookahead, kGroupTokens);
  return sequences * each + step_rows / page_tokens(kind);
}

PagePools::PagePools(const PerKind<int>& pages, int window) : window_(window) {
  for (const PageKind kind : kPageKinds) pools_[kind] = PagePool(pages[kind]);
}

void PagePools::cover(BlockTables& tables, PageKind kind, int end) {
  BlockTable& table = tables[kind];
  while (table.end() * page_tokens(kind) < end) table.pages.push_back(pools_[kind].take());
}

void PagePools::release_passed(BlockTables& tables, int computed) {
  for (const PageKind kind : kPageKinds) {
    BlockTable& table = tables[kind];
    const int first = first_needed_page(kind, computed);
    const auto passed = table.pages.begin() + (first - table.first);
    std::for_each(table.pages.begin(), passed, [&](int32_t page) { pools_[kind].release(page); });
    table.pages.erase(table.pages.begin(), passed);
    table.first = first;
  }
}

void PagePools::release_all(BlockTables& tables) {
  for (const PageKind kind : kPageKinds) {
    for (const int32_t page : tables[kind].pages) pools_[kind].release(page);
    tables[kind] = {};
  }
}

void PagePools::audit(std::span<const BlockTables* const> holders) const {
  for (const PageKind kind : kPageKinds) {
    const PagePool& pool = pools_[kind];
    std::vector<int> held(pool.capacity());
    for (const BlockTables* tables : holders) {
      for (const int32_t page : (*tables)[kind].pages) ++held[page];
    }
    for (int32_t page = 0; page < pool.capacity(); ++page) {
      if (held[page] == pool.references(page)) continue;
      fail("page {} of pool {} has {} holders but {} references. Please report this fault.", page,
           static_cast<int>(kind), held[page], pool.references(page));
    }
    if (std::count(held.begin(), held.end(), 0) != pool.available()) {
      fail("the free list of pool {} is wrong. Please report this fault.", static_cast<int>(kind));
    }
  }
}

}  // namespace lockstep
