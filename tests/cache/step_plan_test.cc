#include "cache/step_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>

#include "cache/counted_new.h"
#include "cache/sample_pools.h"

namespace lockstep::testing {
namespace {

constexpr int32_t kPoisonedEntry = 0x5A5A5A5A;

// Chunks at random positions, on shuffled pages.
struct RandomStep {
  explicit RandomStep(uint32_t seed) : bits(seed) {
    shape.window = std::array{1, 3, 128, 200}[up_to(3)];
    shape.hash_layers = up_to(3);
    shape.vocab_size = 1 + up_to(50);
    shape.experts_per_token = 1 + up_to(5);
    routes.resize(shape.hash_layers * shape.vocab_size * shape.experts_per_token);
    for (int32_t& expert : routes) expert = up_to(255);

    const int count = up_to(6);
    tokens.resize(count);
    tables.resize(count);
    std::vector<int32_t> unused(1000);
    std::iota(unused.begin(), unused.end(), 0);
    std::shuffle(unused.begin(), unused.end(), bits);
    for (int i = 0; i < count; ++i) {
      tokens[i].resize(1 + up_to(up_to(2) == 0 ? 300 : 6));
      for (int32_t& token : tokens[i]) token = up_to(shape.vocab_size - 1);
      const int start = std::array{up_to(2), 124 + up_to(8), up_to(2000)}[up_to(2)];
      const int last = start + static_cast<int>(tokens[i].size()) - 1;
      for (const PoolId kind : kPoolIds) {
        BlockTable& table = tables[i][kind];
        table.first = sample_pools(shape.window)[kind].first_needed(start) / page_tokens(kind);
        for (; table.end() <= last / page_tokens(kind); unused.pop_back()) {
          table.pages.push_back(unused.back());
        }
        shape.max_table_pages[kind] += static_cast<int>(table.pages.size());
      }
      chunks.push_back({tokens[i], start, view_of(tables[i])});
      shape.max_rows += last + 1 - start;
    }
    shape.max_chunks = count + up_to(2);
    shape.max_rows += up_to(20);
    for (int& pages : shape.max_table_pages) pages += up_to(3);
  }

  int up_to(int most) { return static_cast<int>(bits() % (most + 1)); }

  std::mt19937 bits;
  PlanShape shape;
  std::vector<int32_t> routes;
  std::vector<std::vector<int32_t>> tokens;
  std::vector<BlockTables> tables;
  std::vector<Chunk> chunks;
};

// Every array of a plan, at its full capacity.
std::map<std::string, std::span<int32_t>> arrays_of(const StepPlan& plan) {
  const PlanShape& shape = plan.shape;
  const size_t rows = shape.max_rows;
  const size_t chunks = shape.max_chunks;
  std::map<std::string, std::span<int32_t>> arrays = {
      {"row_starts", {plan.row_starts, chunks + 1}}, {"tokens", {plan.tokens, rows}},
      {"positions", {plan.positions, rows}},         {"chunk_of_row", {plan.chunk_of_row, rows}},
      {"window_firsts", {plan.window_firsts, rows}}, {"window_lasts", {plan.window_lasts, rows}}};
  for (const PoolId kind : kPoolIds) {
    const std::string suffix = std::to_string(kind);
    arrays["table_starts" + suffix] = {plan.table_starts[kind], chunks + 1};
    arrays["first_pages" + suffix] = {plan.first_pages[kind], chunks};
    arrays["pages" + suffix] = {plan.pages[kind], static_cast<size_t>(shape.max_table_pages[kind])};
  }
  const size_t per_layer = rows * shape.experts_per_token;
  for (int layer = 0; layer < shape.hash_layers; ++layer) {
    arrays["experts" + std::to_string(layer)] = {plan.hash_experts + layer * per_layer, per_layer};
  }
  return arrays;
}

using PlainPlan = std::map<std::string, std::vector<int32_t>>;

void add_plain_row(const RandomStep& step, int chunk, int index, RowKind kind, PlainPlan& plan) {
  const int start = step.chunks[chunk].first_position;
  const int t = start + index;
  const int32_t token = step.tokens[chunk][index];
  plan["tokens"].push_back(token);
  plan["positions"].push_back(t);
  plan["chunk_of_row"].push_back(chunk);

  const bool block = kind == RowKind::kDsparkBlock;
  const int newest = block ? start - 1 : t;
  plan["window_firsts"].push_back(
      std::max(kind == RowKind::kMtp ? 1 : 0, newest - step.shape.window + 1));
  plan["window_lasts"].push_back(block ? start + step.tokens[chunk].size() - 1 : t);
  if (kind != RowKind::kTrunk) return;

  const int top_k = step.shape.experts_per_token;
  for (int layer = 0; layer < step.shape.hash_layers; ++layer) {
    for (int i = 0; i < top_k; ++i) {
      plan["experts" + std::to_string(layer)].push_back(
          step.routes[(layer * step.shape.vocab_size + token) * top_k + i]);
    }
  }
}

// The active entries alone, one token at a time.
PlainPlan plain_plan(const RandomStep& step, RowKind kind) {
  PlainPlan plan = {{"row_starts", {0}}};
  for (size_t chunk = 0; chunk < step.chunks.size(); ++chunk) {
    for (size_t i = 0; i < step.tokens[chunk].size(); ++i)
      add_plain_row(step, chunk, i, kind, plan);
    plan["row_starts"].push_back(plan["tokens"].size());
  }
  for (const PoolId pool : kPoolIds) {
    const std::string suffix = std::to_string(pool);
    std::vector<int32_t>& pages = plan["pages" + suffix];
    plan["table_starts" + suffix] = {0};
    for (const BlockTables& tables : step.tables) {
      pages.insert(pages.end(), tables[pool].pages.begin(), tables[pool].pages.end());
      plan["first_pages" + suffix].push_back(tables[pool].first);
      plan["table_starts" + suffix].push_back(pages.size());
    }
  }
  return plan;
}

void expect_plain_plans(RowKind kind) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    const RandomStep step(seed);
    Arena arena;
    StepPlan plan(step.shape, step.routes.data(), arena);
    plan.build(std::span(step.chunks).last(step.chunks.size() / 2));  // must leave no trace
    for (const auto& [name, array] : arrays_of(plan)) std::ranges::fill(array, kPoisonedEntry);
    plan.build(step.chunks, kind);

    PlainPlan expected = plain_plan(step, kind);
    ASSERT_EQ(plan.rows, expected["tokens"].size());
    ASSERT_EQ(plan.chunks, step.chunks.size());
    for (const auto& [name, array] : arrays_of(plan)) {
      expected[name].resize(array.size(), kPoisonedEntry);
      ASSERT_EQ(std::vector(array.begin(), array.end()), expected[name])
          << name << ", seed " << seed;
    }
  }
}

TEST(StepPlan, MatchesAPerTokenLoopForTheTrunk) { expect_plain_plans(RowKind::kTrunk); }
TEST(StepPlan, MatchesAPerTokenLoopForMtp) { expect_plain_plans(RowKind::kMtp); }
TEST(StepPlan, MatchesAPerTokenLoopForDspark) { expect_plain_plans(RowKind::kDsparkBlock); }

TEST(StepPlan, FindsEarlierPagesAndGivesItsTablesBack) {
  for (uint32_t seed = 0; seed < 30; ++seed) {
    const RandomStep step(seed);
    Arena arena;
    StepPlan plan(step.shape, step.routes.data(), arena);
    plan.build(step.chunks);
    for (int chunk = 0; chunk < plan.chunks; ++chunk) {
      const BlockTables& tables = step.tables[chunk];
      for (const PoolId kind : kPoolIds) {
        ASSERT_EQ(plan.tables_of(chunk)[kind].first, tables[kind].first);
        ASSERT_TRUE(std::ranges::equal(plan.tables_of(chunk)[kind].pages, tables[kind].pages));
        for (int number = tables[kind].first; number < tables[kind].end(); ++number)
          ASSERT_EQ(plan.page(kind, chunk, number), tables[kind].at(number));
      }
    }
  }
}

TEST(StepPlan, AllocatesNothingWhileBuilding) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const uint64_t at_start = allocations_so_far();
    const RandomStep step(seed);
    Arena arena;
    StepPlan plan(step.shape, step.routes.data(), arena);
    const uint64_t before = allocations_so_far();
    ASSERT_GT(before, at_start);
    for (const RowKind kind : {RowKind::kTrunk, RowKind::kMtp, RowKind::kDsparkBlock}) {
      plan.build(step.chunks, kind);
    }
    ASSERT_EQ(allocations_so_far(), before);
  }
}

TEST(StepPlan, RefusesMoreThanItsCapacity) {
  const std::vector<int32_t> two = {0, 1};
  const BlockTableView table = {0, two};
  const std::vector<Chunk> chunks(2, {two, 0, {table, table, table, table}});
  const auto build = [&](int rows, int sequences, int pages) {
    Arena arena;
    StepPlan({rows, sequences, {4, 4, pages, 4}, 128}, nullptr, arena).build(chunks);
  };
  EXPECT_NO_THROW(build(4, 2, 4));
  EXPECT_THROW(build(3, 2, 4), std::logic_error);
  EXPECT_THROW(build(4, 1, 4), std::logic_error);
  EXPECT_THROW(build(4, 2, 3), std::logic_error);
}

}  // namespace
}  // namespace lockstep::testing
