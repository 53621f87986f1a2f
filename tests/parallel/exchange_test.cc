#include "parallel/exchange.h"

#include <gtest/gtest.h>

#include "parallel/thread_group.h"

namespace lockstep::testing {
namespace {

TEST(Split, SharesAreWholeUnitsInOrderAndDifferByAtMostOne) {
  for (const int unit : {1, 16, 128}) {
    for (int count = 0; count < 700; count += 7) {
      for (int ranks = 1; ranks <= 16; ++ranks) {
        const int fewest = ceil_div(count, unit) / ranks;
        int next = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const Range share = Split::divided(count, unit).of(rank, ranks);
          ASSERT_EQ(share.begin, next);
          ASSERT_TRUE(share.end % unit == 0 || share.end == count);
          ASSERT_GE(ceil_div(share.size(), unit), fewest);
          ASSERT_LE(ceil_div(share.size(), unit), fewest + 1);
          next = share.end;
        }
        ASSERT_EQ(next, count);
      }
    }
  }
}

TEST(Split, EveryoneOrTheLeaderHasAll) {
  EXPECT_EQ(Split::everyone(9).of(2, 3).size(), 9);
  EXPECT_EQ(Split::leader(9).of(0, 3).size(), 9);
  EXPECT_EQ(Split::leader(9).of(1, 3).size(), 0);
}

// A buffer with a margin to the right and below. A cell that its rank was not given holds a value
// of that rank's own, so that sending one shows as well as overwriting one.
class Grid {
 public:
  Grid(const Region& have, const Region& want, const Place& place)
      : have_(have), want_(want), place_(place), stride_(have.cols.count + 3) {
    for (int cell = 0; cell < (have.rows.count + 2) * stride_; ++cell)
      cells_.push_back(inside(have_, cell) ? cell : blank());
  }

  void add_to(Exchange& exchange) { exchange.add(cells_.data(), stride_, have_, want_); }

  // Returns how many bytes had to arrive.
  uint64_t check() const {
    std::vector<int32_t> expected(cells_.size());
    uint64_t arrived = 0;
    for (int cell = 0; cell < std::ssize(cells_); ++cell) {
      expected[cell] = inside(have_, cell) || inside(want_, cell) ? cell : blank();
      if (inside(want_, cell) && !inside(have_, cell)) arrived += sizeof(int32_t);
    }
    EXPECT_EQ(cells_, expected) << "rank " << place_.rank << " of " << place_.ranks;
    return arrived;
  }

 private:
  int32_t blank() const { return -1 - place_.rank; }
  bool inside(const Region& region, int cell) const {
    const auto within = [](Range range, int i) { return i >= range.begin && i < range.end; };
    return within(region.rows.of(place_), cell / stride_) &&
           within(region.cols.of(place_), cell % stride_);
  }

  Region have_;
  Region want_;
  Place place_;
  int stride_;
  std::vector<int32_t> cells_;
};

// Gathers and all-to-alls, each by itself and then all as one collective.
void expect_regions_move(int ranks, int rows, int cols, size_t mailbox_bytes, int threads) {
  const Region by_rows = {Split::divided(rows), Split::everyone(cols)};
  const Region by_cols = {Split::everyone(rows), Split::divided(cols, 4)};
  const Region whole = {Split::everyone(rows), Split::everyone(cols)};
  const Region leader = {Split::everyone(rows), Split::leader(cols)};
  const std::vector<std::pair<Region, Region>> moves = {{by_rows, whole},
                                                        {by_cols, whole},
                                                        {by_rows, by_cols},
                                                        {by_cols, by_rows},
                                                        {by_cols, leader}};
  std::atomic<uint64_t> sent = 0;
  std::atomic<uint64_t> needed = 0;
  run_ranks(ranks, [&](RankGroup& group) {
    Arena arena;
    ThreadPool pool(threads);
    Exchange exchange(&group, group.place(), arena, mailbox_bytes);
    std::vector<Grid> grids;
    for (const auto& [have, want] : moves) {
      Grid alone = grids.emplace_back(have, want, group.place());
      alone.add_to(exchange);
      exchange.run(pool);
      needed += alone.check();
    }
    for (Grid& grid : grids) grid.add_to(exchange);
    exchange.run(pool);
    for (const Grid& grid : grids) needed += grid.check();
    EXPECT_EQ(exchange.collectives(), ranks > 1 ? moves.size() + 1 : 0);
    sent += exchange.bytes_sent();
  });
  EXPECT_EQ(sent, needed);
}

TEST(Exchange, MovesTheRegionsAndNothingElseThroughMailboxesOfAnySize) {
  for (const int ranks : {1, 2, 3, 8}) {
    for (const size_t mailbox_bytes : {7, 64, 4096}) {
      for (const int rows : {1, 11}) expect_regions_move(ranks, rows, 18, mailbox_bytes, 1);
    }
  }
}

TEST(Exchange, ThreadsShareTheCopyingOfLongMessages) {
  expect_regions_move(3, 301, 530, 150'001, 3);
}

TEST(Exchange, WhatEveryoneHasCostsNoCollective) {
  Arena arena;
  ThreadPool pool(1);
  Exchange exchange(nullptr, {0, 2}, arena);
  const Region whole = {Split::everyone(4), Split::everyone(4)};
  Grid grid(whole, {Split::divided(4), Split::everyone(4)}, {0, 2});
  grid.add_to(exchange);
  exchange.run(pool);
  EXPECT_EQ(exchange.collectives(), 0U);
}

TEST(RankGroup, GathersTextsOfAnyLengthAndBroadcasts) {
  run_ranks(3, [](RankGroup& group) {
    const int rank = group.place().rank;
    EXPECT_EQ(group.all_gather(std::string(rank, 'x')), (std::vector<std::string>{"", "x", "xx"}));
    int32_t value = 7 + rank;
    group.broadcast(std::as_writable_bytes(std::span(&value, 1)));
    EXPECT_EQ(value, 7);
  });
}

}  // namespace
}  // namespace lockstep::testing
