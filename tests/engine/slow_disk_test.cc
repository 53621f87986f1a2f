// A slow disk cache holds up only the requests that need it.

#include <latch>

#include "engine/fake_engine.h"

namespace lockstep::testing {
namespace {

class StalledDisk : public ::testing::Test {
 protected:
  static constexpr int kStored = 5 * kPageTokens;

  StalledDisk() { FakeEngine(roomy_config(), &disk_).run(prompt_, 1); }

  static void take_steps(FakeEngine& engine, int count) {
    for (int i = 0; i < count; ++i) engine.step();
  }

  static void expect_hit(FakeEngine& engine, const Recorded& sequence) {
    engine.reads_stall = false;
    engine.finish_all();
    EXPECT_EQ(sequence->usage.cached_tokens, kStored);
    EXPECT_EQ(sequence->reply, engine.plain_reply(*sequence));
  }

  const Tokens prompt_ = random_tokens(kStored + 1, 1);
  FakeDisk disk_;
};

TEST_F(StalledDisk, OthersPassAndThoseWithTheSamePrefixShareOneRead) {
  FakeEngine engine(roomy_config(), &disk_);
  const Tokens warm = random_tokens(kPageTokens + 1, 2);
  engine.run(warm, 1);
  engine.reads_stall = true;
  const Recorded first = engine.submit(prompt_, 5);
  const Recorded second = engine.submit(prompt_, 5);
  const Recorded other = engine.submit(warm, 5);
  take_steps(engine, 5);
  EXPECT_EQ(other->reply, engine.plain_reply(*other));
  EXPECT_EQ(other->usage.cached_tokens, kPageTokens);
  EXPECT_FALSE(first->started || second->started);
  expect_hit(engine, first);
  expect_hit(engine, second);
  EXPECT_EQ(engine.reads, 4) << "five pages, two at a time, and a restore point";
  EXPECT_EQ(engine.scheduler.statistics().cached_tokens_from_disk, kStored);
}

TEST_F(StalledDisk, TheRequestKeepsItsPlace) {
  FakeEngine engine(roomy_config(), &disk_);
  engine.reads_stall = true;
  const Recorded loading = engine.submit(prompt_, 5);
  for (int i = 0; i < 9; ++i) engine.submit({7}, 50);
  EXPECT_EQ(engine.step().items.size(), engine.scheduler_config.max_sequences - 1);
  expect_hit(engine, loading);
}

TEST_F(StalledDisk, ACancelledRequestEndsAtOnceAndItsReadServesNoOther) {
  const Tokens other = random_tokens(kStored + 1, 2);
  FakeEngine(roomy_config(), &disk_).run(other, 1);
  FakeEngine engine(roomy_config(), &disk_);
  engine.reads_stall = true;
  const Recorded cancelled = engine.submit(other, 5);
  engine.step();
  cancelled->cancel = true;
  engine.step();
  EXPECT_EQ(cancelled->finish, Finish::kCancelled);
  EXPECT_EQ(engine.scheduler.statistics().cache_usage, 0);
  const Recorded next = engine.submit(prompt_, 5);
  take_steps(engine, 2);
  expect_hit(engine, next);
}

TEST_F(StalledDisk, ARunningReplyTakesThePagesOfTheRequestThatLoads) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.history_pages = 7;
  scheduler_config.max_model_len = 7 * kPageTokens;
  FakeEngine engine(scheduler_config, &disk_);
  engine.reads_stall = true;
  const Recorded reply = engine.submit({7}, 300);
  const Recorded loading = engine.submit(prompt_, 5);
  take_steps(engine, 300);
  EXPECT_EQ(engine.reads, 1);
  EXPECT_EQ(reply->reply, engine.plain_reply(*reply));
  EXPECT_EQ(engine.scheduler.statistics().preemptions, 0);
  expect_hit(engine, loading);
}

TEST_F(StalledDisk, ARunOfUselessRestorePointsCostsOneRead) {
  disk_.restore_points_fail = true;
  FakeEngine engine(roomy_config(), &disk_);
  EXPECT_EQ(engine.run(prompt_, 5)->usage.cached_tokens, 0);
  EXPECT_EQ(engine.reads, 4);
}

TEST_F(StalledDisk, WhatFindsNoRoomIsSavedLaterAndDatedFromItsEnd) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.restore_points = 2;
  FakeDisk disk;
  disk.room = 3;
  FakeEngine engine(scheduler_config, &disk);
  const Recorded turn = engine.submit(prompt_, 5);
  take_steps(engine, 10);
  EXPECT_EQ(turn->reply, engine.plain_reply(*turn));
  ASSERT_FALSE(engine.scheduler.idle());
  for (; !engine.scheduler.idle(); engine.step()) disk.room = 1;

  const auto date = [&](const Digest& key) { return disk.dates.at({key, PagePart::kHistory}); };
  EXPECT_TRUE(std::ranges::is_sorted(turn->hold.keys, std::greater(), date));
  disk.room = INT_MAX;
  FakeEngine restarted(scheduler_config, &disk);
  expect_hit(restarted, restarted.submit(prompt_, 5));
}

TEST_F(StalledDisk, WhatLeavesMemoryUnsavedIsTheEndOfItsPrefix) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.history_pages = 6;
  scheduler_config.max_model_len = 6 * kPageTokens;
  FakeDisk disk;
  disk.room = 0;
  FakeEngine engine(scheduler_config, &disk);
  engine.submit(prompt_, 1);
  engine.submit(random_tokens(2 * kPageTokens + 1, 2), 1);
  take_steps(engine, 10);
  disk.room = INT_MAX;
  engine.finish_all();
  EXPECT_EQ(FakeEngine(roomy_config(), &disk).run(prompt_, 5)->usage.cached_tokens,
            3 * kPageTokens);
}

// No load returns before the latch opens.
class LatchedStore final : public PageStore {
 public:
  using Parts = std::span<const std::span<std::byte>>;

  LatchedStore(std::unique_ptr<PageStore> inner, std::latch& latch)
      : inner_(std::move(inner)), latch_(latch) {}

  bool contains(const Digest& key, PagePart part) override { return inner_->contains(key, part); }
  bool load(const Digest& key, PagePart part, Parts sections) override {
    latch_.wait();
    return inner_->load(key, part, sections);
  }
  bool has_room(Parts sections) override { return inner_->has_room(sections); }
  void save(const Digest& key, PagePart part, Parts sections) override {
    inner_->save(key, part, sections);
  }

 private:
  std::unique_ptr<PageStore> inner_;
  std::latch& latch_;
};

TEST(BlockedLoad, AnotherReplyGoesOnMeanwhile) {
  const Synthetic files;
  TestModel model(files.folder());
  const TempDir folder;
  Way way = {.sequences = 2, .depth = 2, .caching = true, .cache_dir = folder.path()};
  const Tokens prompt = random_tokens(2 * kPageTokens + 1, 1);
  const Recorded cold = model.run(*model.traced_core(way), prompt, hot_sampling(8, 1));

  std::latch latch(1);
  way.wrap_store = [&](std::unique_ptr<PageStore> inner) {
    return std::make_unique<LatchedStore>(std::move(inner), latch);
  };
  const auto core = model.traced_core(way);
  const Recorded warm = model.submit(*core, prompt, hot_sampling(8, 1));
  const Recorded other = model.submit(*core, {5, 6}, hot_sampling(8, 2));
  for (int i = 0; i < 10; ++i) core->step();
  EXPECT_EQ(other->reply.size(), 8);
  EXPECT_FALSE(warm->started || core->idle());
  latch.count_down();
  core->run_until_idle();
  core->scheduler().audit();
  EXPECT_EQ(warm->reply, cold->reply);
  EXPECT_EQ(core->statistics().cached_tokens_from_disk, 2 * kPageTokens);
}

}  // namespace
}  // namespace lockstep::testing
