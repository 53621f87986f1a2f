#include "cache/pages.h"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "cache/sample_pools.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

TEST(PagePool, GivesTheLastFreedPageOrTheLowest) {
  PagePool pool(4);
  for (const int page : {0, 1, 2}) EXPECT_EQ(pool.take(), page);
  pool.release(0);
  pool.release(1);
  for (const int page : {1, 0, 3}) EXPECT_EQ(pool.take(), page);
  EXPECT_EQ(pool.available(), 0);
  EXPECT_THROW(pool.take(), std::logic_error);
}

TEST(PagePool, FreesAPageWithItsLastReference) {
  PagePool pool(2);
  const int32_t page = pool.take();
  pool.share(page);
  pool.release(page);
  EXPECT_EQ(pool.references(page), 1);
  EXPECT_EQ(pool.available(), 1);
  pool.release(page);
  EXPECT_EQ(pool.available(), 2);
  EXPECT_THROW(pool.release(page), std::logic_error);
  EXPECT_THROW(pool.share(page), std::logic_error);
}

TEST(PagePools, KeepWhatTheNextTokenReadsAndLittleMore) {
  for (const int window : {3, 128, 200}) {
    PagePools pools(sample_pools(window), {9, 9, 9, 9});
    BlockTables tables;
    for (int position = 0; position < 700; ++position) {
      for (const PoolId id : kPoolIds) pools.cover(tables, id, position + 1);
      // A DSpark block sees one row more than a token does. A ratio-4 entry pools two groups.
      const PerPool<int> oldest = {std::max(0, position - window), 0,
                                   std::max(0, position - position % 4 - 4),
                                   position - position % 128};
      for (const PoolId id : kPoolIds) {
        ASSERT_EQ(tables[id].first, oldest[id] / page_tokens(id)) << position;
        ASSERT_EQ(tables[id].end(), position / page_tokens(id) + 1) << position;
      }
      pools.release_passed(tables, position + 1);
    }
    pools.release_all(tables);
    for (const PoolId id : kPoolIds) EXPECT_EQ(pools[id].available(), 9);
  }
}

TEST(PagePools, AuditFindsALeakAndAnUncountedHolder) {
  PagePools pools(sample_pools(128), {4, 4, 4, 4});
  BlockTables first;
  pools.cover(first, kHistoryPool, 200);
  const BlockTables second = first;
  const auto audit = [&](const std::vector<const BlockTables*>& holders) {
    return error_of([&] { pools.audit(holders); });
  };
  EXPECT_EQ(audit({&first}), "no error");
  EXPECT_CONTAINS(audit({}), "0 holders but 1 references");
  EXPECT_CONTAINS(audit({&first, &second}), "2 holders but 1 references");
  for (const int32_t page : second[kHistoryPool].pages) pools[kHistoryPool].share(page);
  EXPECT_EQ(audit({&first, &second}), "no error");
}

// Sequences come and go, share each step's rows unevenly, and have drafts rejected.
void simulate_working_set(const WorkingSet& set, const PoolSpecs& specs, std::mt19937& bits) {
  const auto up_to = [&](int most) { return static_cast<int>(bits() % (most + 1)); };
  constexpr int kLongest = 3000;
  PerPool<int> sizes{};
  // The history is kept whole, so it has no working set.
  const int history = set.sequences * ((kLongest + set.step_rows) / kPageTokens + 1);
  for (const PoolId id : kPoolIds) sizes[id] = id == kHistoryPool ? history : set.pages(specs[id]);
  PagePools pools(specs, sizes);
  std::vector<BlockTables> tables(set.sequences);
  std::vector<int> computed(set.sequences);

  for (int step = 0; step < 150; ++step) {
    std::vector<int> rows(set.sequences);
    for (int left = set.step_rows; left > 0;) {
      const int share = 1 + up_to(std::min(left - 1, step % 2 == 0 ? left : left / set.sequences));
      rows[up_to(set.sequences - 1)] += share;
      left -= share;
    }
    for (int i = 0; i < set.sequences; ++i) {
      if (rows[i] == 0) continue;
      for (const PoolId id : kPoolIds) {
        const int ahead = id == kWindowPool ? set.lookahead : 0;
        pools.cover(tables[i], id, computed[i] + rows[i] + ahead);
      }
    }
    for (int i = 0; i < set.sequences; ++i) {
      if (rows[i] == 0) continue;
      computed[i] += rows[i] - up_to(std::min(rows[i] - 1, set.lookahead));
      pools.release_passed(tables[i], computed[i]);
      if (computed[i] > kLongest || up_to(50) == 0) {
        pools.release_all(tables[i]);
        computed[i] = 0;
      }
    }
  }
  std::vector<const BlockTables*> holders(tables.size());
  std::ranges::transform(tables, holders.begin(), [](const BlockTables& each) { return &each; });
  pools.audit(holders);
}

TEST(WorkingSet, IsNeverExceeded) {
  std::mt19937 bits(1);
  for (const int sequences : {1, 2, 7}) {
    for (const int step_rows : {1, 2, 3, 6, 15, 127, 130, 515}) {
      for (const int window : {1, 3, 128, 129, 200}) {
        for (const int lookahead : {0, 1, 5, 8}) {
          const WorkingSet set = {sequences, step_rows, lookahead};
          const PoolSpecs pairs = {window_pool(window), history_pool(), state_pool(2)};
          ASSERT_NO_THROW(simulate_working_set(set, sample_pools(window), bits);
                          simulate_working_set(set, pairs, bits))
              << sequences << " sequences, " << step_rows << " rows, window " << window
              << ", lookahead " << lookahead;
        }
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
