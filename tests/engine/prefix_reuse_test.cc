// How much of a prefix is reused. FakeEngine::run() also checks every reply.

#include "cache/disk/disk_cache.h"
#include "engine/fake_engine.h"

namespace lockstep::testing {
namespace {

// `common` tokens of the prompt have been seen before.
void expect_reuse(FakeEngine& engine, std::span<const int32_t> seen, int common, int fresh) {
  static int32_t unseen = 300;
  const Tokens prompt = joined(seen.first(common), Tokens(fresh, ++unseen));
  const int cached = engine.run(prompt, 6)->usage.cached_tokens;
  EXPECT_LE(cached, common);
  EXPECT_LE(common - cached, kPageTokens) << common << " tokens in common";
}

TEST(PrefixReuse, ANearMatchRecomputesAtMostAPage) {
  FakeEngine engine(roomy_config());
  const Recorded turn = engine.run(random_tokens(25000, 1), 300);
  expect_reuse(engine, turn->known(), 25000, 0);   // regenerate
  expect_reuse(engine, turn->known(), 24970, 30);  // edit
  expect_reuse(engine, turn->known(), 12500, 40);  // branch
  expect_reuse(engine, turn->known(), 25300, 20);  // the next turn, after generated tokens
}

TEST(PrefixReuse, ReachesWithinAPageAroundEveryBoundaryAndAfterARestart) {
  for (const int window : {37, 128, 200}) {
    SchedulerConfig scheduler_config = roomy_config();
    scheduler_config.pools = sample_pools(window);
    FakeDisk disk;
    FakeEngine engine(scheduler_config, &disk);
    const Recorded turn = engine.run(random_tokens(200, 1), 312);
    for (const int common : {1, 127, 128, 129, 131, 132, 133, 255, 256, 257, 383, 384, 511, 512}) {
      for (const int fresh : {0, 1, 130}) {
        FakeEngine restarted(scheduler_config, &disk);
        expect_reuse(restarted, turn->known(), common, fresh);
        expect_reuse(engine, turn->known(), common, fresh);
      }
    }
  }
}

TEST(PrefixReuse, TheSamePageAfterAnotherPrefixIsNotShared) {
  FakeEngine engine(roomy_config());
  const Tokens rest = random_tokens(kPageTokens + 1, 3);
  for (const int cached : {0, 2 * kPageTokens}) {
    for (const uint32_t seed : {1, 2}) {
      const Tokens prompt = joined(random_tokens(kPageTokens, seed), rest);
      EXPECT_EQ(engine.run(prompt, 5)->usage.cached_tokens, cached);
    }
  }
}

TEST(PrefixReuse, AnAlteredReplyCostsOnlyThatReply) {
  FakeEngine engine(roomy_config());
  const Recorded turn = engine.run(random_tokens(3000, 1), 500);
  Tokens replayed = joined(turn->known(), random_tokens(20, 2));
  replayed.erase(replayed.begin() + 3000);
  const Usage usage = engine.run(replayed, 5)->usage;
  EXPECT_EQ(usage.cached_tokens, 3000 / kPageTokens * kPageTokens);
  EXPECT_EQ(usage.matched_tokens, usage.cached_tokens);
}

TEST(PrefixReuse, ConversationsKeepHittingWithFewRestorePoints) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.restore_points = 12;
  FakeEngine engine(scheduler_config);
  std::array<Recorded, 2> last = {engine.run(random_tokens(6000, 1), 50),
                                  engine.run(random_tokens(7000, 2), 50)};
  for (int turn = 0; turn < 40; ++turn) {
    engine.run(random_tokens(700, 100 + turn), 5);
    Recorded& conversation = last[turn % 2];
    const int before = conversation->length;
    conversation = engine.run(joined(conversation->known(), random_tokens(300, turn + 3)), 150);
    ASSERT_LE(before - conversation->usage.cached_tokens, kPageTokens) << "turn " << turn;
  }
}

// The pages after which one long prompt can be resumed. Each probe ends before it computes a row.
std::vector<int> restore_points_left(int pages, int budget) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.restore_points = budget;
  FakeEngine engine(scheduler_config);
  const Tokens prompt = random_tokens(pages * kPageTokens + 1, 1);
  engine.run(prompt, 1);
  std::vector<int> points;
  for (int page = 1; page <= pages; ++page) {
    const Recorded probe =
        engine.submit(joined(std::span(prompt).first(page * kPageTokens), {3}), 1);
    engine.scheduler.schedule(0);
    EXPECT_EQ(probe->usage.matched_tokens, page * kPageTokens);
    if (probe->usage.cached_tokens == page * kPageTokens) points.push_back(page);
    engine.scheduler.end_running(Finish::kCancelled, "");
  }
  return points;
}

TEST(PrefixReuse, UnderPressureRestorePointsThinOutWithDistanceFromTheEnd) {
  constexpr int kPages = 200;
  // The widest gap, in pages, for each budget of restore points.
  const std::map<int, int> widest = {{200, 1}, {100, 4}, {50, 16}, {25, 32}, {12, 96}};
  for (const auto& [budget, most] : widest) {
    SCOPED_TRACE(budget);
    const std::vector<int> points = restore_points_left(kPages, budget);
    ASSERT_EQ(points.size(), budget);
    EXPECT_EQ(points.back(), kPages) << "the end of a turn is kept";
    int before = 0;
    for (const int page : points) {
      EXPECT_LE(page - std::exchange(before, page), std::clamp(kPages - page, 1, most)) << page;
    }
  }
}

TEST(PrefixReuse, EvictionShortensTheOldestPrefixFromItsEnd) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.history_pages = 10;
  scheduler_config.max_model_len = 10 * kPageTokens;
  FakeEngine engine(scheduler_config);
  const Tokens old = random_tokens(6 * kPageTokens + 1, 1);
  engine.run(old, 1);
  engine.run(random_tokens(5 * kPageTokens + 1, 2), 1);
  EXPECT_EQ(engine.run(old, 1)->usage.cached_tokens, 4 * kPageTokens);
}

TEST(PrefixReuse, WhatIsOftenHitOutlastsNewerPromptsButNotForEver) {
  SchedulerConfig scheduler_config = roomy_config();
  scheduler_config.history_pages = 12;
  scheduler_config.max_model_len = 12 * kPageTokens;
  const Tokens popular = random_tokens(3 * kPageTokens + 1, 1);
  // Six others hold twice what fits beside it.
  for (const int others : {6, 30}) {
    FakeEngine engine(scheduler_config);
    for (int i = 0; i < 5; ++i) engine.run(popular, 1);
    for (int i = 0; i < others; ++i) engine.run(random_tokens(3 * kPageTokens + 1, 2 + i), 1);
    EXPECT_EQ(engine.run(popular, 1)->usage.cached_tokens, others == 6 ? 3 * kPageTokens : 0);
  }
}

TEST(PrefixReuse, EightAgentsComputeTheirSystemPromptOnce) {
  constexpr int kSharedPages = 7;
  constexpr int kOwnPages = 6;  // by the last turn
  const Tokens system = random_tokens(kSharedPages * kPageTokens + 9, 1);
  for (const auto& [together, points] :
       {std::pair{true, 4}, {true, 31}, {false, 12}, {false, 31}}) {
    SCOPED_TRACE(fmt::format("together: {}, restore points: {}", together, points));
    SchedulerConfig scheduler_config = roomy_config();
    scheduler_config.history_pages = kSharedPages + 8 * kOwnPages / 2;
    scheduler_config.max_model_len = scheduler_config.history_pages * kPageTokens;
    scheduler_config.restore_points = points;
    FakeEngine engine(scheduler_config);
    std::array<Recorded, 8> agents;
    int computed_again = 0;
    for (int turn = 0; turn < 3; ++turn) {
      for (int i = 0; Recorded & agent : agents) {
        const Tokens added = random_tokens(2 * kPageTokens - 8, 10 + 8 * turn + i++);
        agent = engine.submit(joined(agent ? agent->known() : system, added), 4);
        if (!together) engine.finish_all();
      }
      engine.finish_all();
      for (const Recorded& agent : agents)
        computed_again += std::max(0, kSharedPages * kPageTokens - agent->usage.cached_tokens);
    }
    EXPECT_EQ(computed_again, kSharedPages * kPageTokens);
  }
}

TEST(PrefixReuse, ATurnsEndPutsBackWhatTheDiskHasLost) {
  const Tokens prompt = random_tokens(5 * kPageTokens + 1, 1);
  for (const int lost_page : {0, 2, 4, -1}) {
    FakeDisk disk;
    FakeEngine engine(roomy_config(), &disk);
    const Recorded first = engine.run(prompt, 1);
    disk.evict([&](const Digest& key, PagePart /*part*/) {
      return lost_page < 0 || key == first->hold.keys[lost_page];
    });
    engine.run(prompt, 1);
    EXPECT_EQ(FakeEngine(roomy_config(), &disk).run(prompt, 1)->usage.cached_tokens,
              5 * kPageTokens);
  }
}

TEST(PrefixReuse, AFolderOfLittleMoreThanTheHistoryServesAllOfIt) {
  constexpr int kPages = 20;
  const Tokens prompt = random_tokens(kPages * kPageTokens + 1, 1);
  const TempDir folder;
  const auto cached_tokens = [&] {
    // An entry of either kind has a little more than 1 KiB.
    DiskCache disk(folder.path(), uint64_t{kPages + 3} * 1200, {});
    return FakeEngine(roomy_config(), &disk).run(prompt, 1)->usage.cached_tokens;
  };
  EXPECT_EQ(cached_tokens(), 0);
  EXPECT_EQ(cached_tokens(), kPages * kPageTokens);
}

TEST(PrefixReuse, DamagedEntriesAreComputedAgain) {
  const Tokens prompt = random_tokens(5 * kPageTokens + 1, 1);
  for (int every = 1; every <= 6; ++every) {
    FakeDisk disk;
    FakeEngine(roomy_config(), &disk).run(prompt, 5);
    disk.damage_every = every;
    EXPECT_EQ(FakeEngine(roomy_config(), &disk).run(prompt, 5)->usage.cached_tokens > 0, every > 1);
  }
}

}  // namespace
}  // namespace lockstep::testing
