// V4.1's prefill leaves rows out, and rebuilds windows from stored entries. No tolerance can find a
// cone that is too narrow, so every skipped row holds NaN and results must be equal.

#include "engine/harness.h"
#include "support/forwarding_backend.h"

namespace lockstep::testing {
namespace {

// All ones is not a number in any format of a window.
class PoisonsWindows final : public ForwardingBackend {
 public:
  PoisonsWindows(Backend& inner, const CacheSpec& spec) : ForwardingBackend(inner), spec_(spec) {}

  // Every row from the step's first on.
  Batch begin(const StepPlan& plan) override {
    for (int chunk = 0; plan.row_kind == RowKind::kTrunk && chunk < plan.chunks; ++chunk) {
      if (plan.row_starts[chunk] == plan.row_starts[chunk + 1]) continue;
      const BlockTableView table = plan.tables_of(chunk)[kWindowPool];
      for (int number = table.first; const int32_t page : table.pages)
        poison(page, plan.positions[plan.row_starts[chunk]] - number++ * kPageTokens);
    }
    return ForwardingBackend::begin(plan);
  }

 private:
  void poison(int32_t page, int first_row) {
    std::vector<std::byte> bytes(spec_.page_bytes[kWindowPool]);
    read_page(kWindowPool, page, bytes);
    for (const Field& field : spec_.fields) {
      for (int row = std::max(0, first_row); field.pool == kWindowPool && row < kPageTokens; ++row)
        std::fill_n(&bytes[field.offset_of(row)], field.stride, std::byte{0xFF});
    }
    write_page(kWindowPool, page, bytes);
  }

  const CacheSpec& spec_;
};

class ConeTest : public ::testing::Test {
 protected:
  static constexpr int kDepth = 3;

  std::unique_ptr<EngineCore> poisoned_core(Way way) {
    way.depth = std::min(kDepth, way.rows - 1);
    way.wrap_backend = [this](Backend& inner) {
      return std::make_unique<PoisonsWindows>(inner, model_.loaded.cache_spec());
    };
    return model_.traced_core(way);
  }

  // Traced, so every operation of every row that both runs reach must agree, and the drafts too.
  Recorded expect_full_pass(EngineCore& core, const Tokens& prompt) {
    const Recorded expected = model_.run(*full_, prompt, hot_sampling(6, 1));
    const uint64_t before = core.statistics().layer_rows;
    Recorded made = model_.run(core, prompt, hot_sampling(6, 1));
    EXPECT_EQ(made->reply, expected->reply);
    const Usage& usage = made->usage;
    const int decoded = usage.completion_tokens - 1 + usage.rejected_drafts;
    prefill_rows_ = static_cast<int>(core.statistics().layer_rows - before) - decoded * layers_;
    return made;
  }

  // Layer-rows of a cone whose top has one row, over so many layers.
  int cone_rows(int layers) const { return layers + reach_ * layers * (layers - 1) / 2; }

  const Synthetic files_{ragged_v41_config()};
  TestModel model_{files_.folder()};
  const int layers_ = model_.config().layers;
  const int reach_ = model_.config().window - 1;
  const int source_ = model_.config().sharing.source_layers.back();
  const std::unique_ptr<EngineCore> full_ =
      model_.traced_core({.depth = kDepth, .full_pass = true});
  int prefill_rows_ = 0;
};

TEST_F(ConeTest, EqualsAFullPassAndRunsNoRowMore) {
  const Tokens prompt = random_tokens(190, 1);
  for (const int rows : {1000, 61, 7}) {
    expect_full_pass(*poisoned_core({.rows = rows}), prompt);
    EXPECT_EQ(prefill_rows_, source_ * 190 + cone_rows(layers_ - source_)) << rows;
  }
  EXPECT_GT(model_.ledger.drafts_compared, 0);
}

TEST_F(ConeTest, SlowEqualsAFullPassAtEveryLengthAroundItsEdges) {
  const auto core = poisoned_core({.rows = 50});
  for (const int length : {1, 2, 36, 37, 38, 73, 74, 109, 110, 127, 128, 129, 145, 146})
    expect_full_pass(*core, random_tokens(length, length));
}

TEST_F(ConeTest, OneRowFewerIsNotEnough) {
  --model_.loaded.weights().model->cache_spec.cone.reach;
  const auto core = model_.core({.wrap_backend = [this](Backend& inner) {
    return std::make_unique<PoisonsWindows>(inner, model_.loaded.cache_spec());
  }});
  const Recorded made = model_.submit(*core, random_tokens(190, 1), greedy_sampling(1));
  core->run_until_idle();
  EXPECT_EQ(made->finish, Finish::kError);
}

TEST_F(ConeTest, SlowNeighboursHaveConesOfTheirOwn) {
  const auto core = poisoned_core({.rows = 90, .sequences = 4, .caching = true});
  std::vector<Recorded> runs;
  for (const int length : {300, 9, 170, 260, 40})
    runs.push_back(model_.submit(*core, random_tokens(length, length), hot_sampling(20, 1)));
  core->run_until_idle();
  for (const Recorded& each : runs) {
    const Tokens prompt = joined(each->known().first(each->settings.prompt_length), {});
    EXPECT_EQ(each->reply, model_.run(*full_, prompt, hot_sampling(20, 1))->reply);
  }
}

TEST_F(ConeTest, AnEditRebuildsTheWindowsOnceFromStoredEntries) {
  const auto core = poisoned_core({.caching = true});
  const Tokens first = random_tokens(3 * kPageTokens + 1, 1);
  model_.run(*core, first, greedy_sampling(1));
  const auto kept = std::span(first).first(2 * kPageTokens + 3);
  const Recorded edited = expect_full_pass(*core, joined(kept, random_tokens(4, 2)));
  EXPECT_EQ(edited->usage.cached_tokens, 2 * kPageTokens);
  EXPECT_EQ(prefill_rows_, cone_rows(layers_) + 7 * layers_);

  expect_full_pass(*core, joined(kept, random_tokens(4, 3)));
  EXPECT_LE(prefill_rows_, 7 * layers_);
}

TEST_F(ConeTest, SlowARebuildStartsAtARestorePointIfOneIsNear) {
  const TempDir folder;
  const Way way = {.rows = 100, .caching = true, .cache_dir = folder.path()};
  const Tokens text = random_tokens(5 * kPageTokens + 9, 1);
  const auto start = [&](int length) { return joined(std::span(text).first(length), {7, 7}); };
  auto core = poisoned_core(way);
  for (const int length : {kPageTokens + 1, 5 * kPageTokens + 1})
    expect_full_pass(*core, start(length));
  for (const int pages : {2, 4}) {
    core.reset();
    core = poisoned_core(way);
    EXPECT_EQ(expect_full_pass(*core, start(pages * kPageTokens))->usage.cached_tokens,
              pages * kPageTokens);
    EXPECT_EQ(core->statistics().cached_tokens_from_disk, pages * kPageTokens);
    EXPECT_EQ(prefill_rows_ < cone_rows(layers_), pages == 2);
  }
}

TEST_F(ConeTest, SlowWithoutRoomForRestorePointsEveryHitRebuilds) {
  const auto core = poisoned_core({.caching = true, .restore_points = 0});
  const Tokens prompt = random_tokens(4 * kPageTokens + 50, 1);
  EXPECT_EQ(expect_full_pass(*core, prompt)->usage.cached_tokens, 0);
  EXPECT_EQ(expect_full_pass(*core, prompt)->usage.cached_tokens, 4 * kPageTokens);
  EXPECT_EQ(prefill_rows_, cone_rows(layers_));
}

}  // namespace
}  // namespace lockstep::testing
