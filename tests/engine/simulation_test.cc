// Seeded crowds of requests in pools that are far too small for them.

#include "engine/fake_engine.h"

namespace lockstep::testing {
namespace {

// Arrivals are fresh prompts, or repeat, edit or continue a recent request. Some are cancelled.
class Crowd {
 public:
  using Submit = std::function<Recorded(Tokens prompt, int reply_tokens, bool scored)>;

  Crowd(uint32_t seed, int longest, int longest_reply)
      : random_(seed), longest_(longest), longest_reply_(longest_reply) {}

  // `step` returns whether work is left.
  void run(int arrivals, const Submit& submit, const std::function<bool()>& step) {
    for (bool busy = true; busy || std::ssize(all) < arrivals; busy = step()) {
      std::erase_if(live_, [](const Recorded& each) { return each->finish != Finish::kNone; });
      while (std::ssize(all) < arrivals && live_.size() < 9 && below(3) == 0) {
        Tokens prompt = next_prompt();
        const int reply_tokens = below(longest_reply_ + 1);
        live_.push_back(all.emplace_back(submit(std::move(prompt), reply_tokens, below(10) == 0)));
      }
      if (!live_.empty() && below(40) == 0) live_[below(live_.size())]->cancel = true;
    }
  }

  // Returns how many were cancelled; what those got must be the start of the plain reply.
  int check(const std::function<std::vector<Token>(const Sequence&)>& plain_reply) const {
    int cancelled = 0;
    for (const Recorded& each : all) {
      std::vector<Token> expected = plain_reply(*each);
      if (each->finish == Finish::kCancelled) {
        ++cancelled;
        expected.resize(std::min(expected.size(), each->reply.size()));
      } else {
        EXPECT_EQ(each->finish, Finish::kLength);
        const int scored = each->sampling->prompt_logprobs ? each->settings.prompt_length - 1 : 0;
        EXPECT_EQ(ids_of(each->prompt_scores), joined(each->known().subspan(1, scored), {}));
      }
      EXPECT_EQ(each->reply, expected) << "request " << &each - all.data();
      if (::testing::Test::HasFailure()) break;
    }
    return cancelled;
  }

  std::vector<Recorded> all;

 private:
  int below(size_t bound) { return static_cast<int>(random_() % bound); }

  Tokens next_prompt() {
    std::span<const int32_t> start;
    if (!all.empty() && below(5) > 0) {
      start = all[all.size() - 1 - below(std::min<size_t>(all.size(), 12))]->known();
      if (below(2) == 0) start = start.first(1 + below(start.size()));
    }
    const int fresh = start.empty() || below(3) > 0 ? 1 + below(longest_ / 3) : 0;
    Tokens prompt = joined(start, random_tokens(fresh, random_()));
    if (std::ssize(prompt) >= longest_) prompt.resize(longest_ - 1 - below(kPageTokens));
    return prompt;
  }

  std::mt19937 random_;
  int longest_;
  int longest_reply_;
  std::vector<Recorded> live_;
};

void expect_everything_happened(const Statistics& statistics, int arrivals, int cancelled) {
  EXPECT_EQ(statistics.finished_choices, arrivals);
  EXPECT_EQ(statistics.cache_usage, 0);
  EXPECT_GT(cancelled, 0);
  EXPECT_GT(statistics.preemptions, 0);
  EXPECT_GT(statistics.cached_tokens, 0);
  EXPECT_GT(statistics.accepted_drafts, 0);
  EXPECT_GT(statistics.rejected_drafts, 0);
}

TEST(Simulation, ThousandsOfRequestsEndWithThePlainResult) {
  constexpr int kArrivals = 500;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const int depth = std::array{1, 5, 16}[seed / 4];
    FakeDisk disk;
    disk.damage_every = 7;
    FakeEngine engine({.max_model_len = 5 * kPageTokens,
                       .max_sequences = 5,
                       .max_rows = std::array{23, 64, 129, 400}[seed % 4],
                       .max_depth = depth,
                       .lookahead = std::max(depth, kShortGroup),
                       .pools = sample_pools(std::array{128, 37, 200}[seed % 3]),
                       .history_pages = 5 + static_cast<int>(seed % 5),
                       .restore_points = seed == 1 ? 0 : 1 + static_cast<int>(seed % 6)},
                      seed % 2 == 1 ? &disk : nullptr);
    std::mt19937 depths(seed);
    Crowd crowd(seed, engine.scheduler_config.max_model_len, 70);
    crowd.run(kArrivals, std::bind_front(&FakeEngine::submit, &engine), [&] {
      engine.reads_stall = depths() % 2 == 0;
      disk.room = static_cast<int>(depths() % 3);
      engine.step(static_cast<int>(depths() % (depth + 1)));
      return !engine.scheduler.idle();
    });
    const int cancelled = crowd.check(std::bind_front(&FakeEngine::plain_reply, &engine));
    const Statistics statistics = engine.scheduler.statistics();
    expect_everything_happened(statistics, kArrivals, cancelled);
    EXPECT_EQ(statistics.cached_tokens_from_disk > 0, seed % 2 == 1);
  }
}

void simulate_on(const Config& config, int arrivals, int pages = 3, int longest_reply = 40) {
  const Synthetic files(config);
  Options options = small_options();
  options.max_model_len = pages * kPageTokens;
  TestModel model(files.folder(), options);
  const auto core = model.traced_core({.rows = 70,
                                       .sequences = 4,
                                       .depth = 4,
                                       .caching = true,
                                       .history_pages = pages + 1,
                                       .restore_points = 3});
  Crowd crowd(1, *options.max_model_len, longest_reply);
  crowd.run(
      arrivals,
      [&](Tokens prompt, int reply_tokens, bool scored) {
        Sampling sampling = hot_sampling(reply_tokens, crowd.all.size() % 3);
        if (scored) sampling.prompt_logprobs = 0;
        return model.submit(*core, std::move(prompt), sampling);
      },
      [&] {
        core->step();
        core->scheduler().audit();
        return !core->idle();
      });
  const auto plain = model.core({.full_pass = true});
  const int cancelled = crowd.check([&](const Sequence& sequence) {
    const Tokens prompt = joined(sequence.known().first(sequence.settings.prompt_length), {});
    return model.run(*plain, prompt, *sequence.sampling)->reply;
  });
  expect_everything_happened(core->statistics(), arrivals, cancelled);
}

TEST(Simulation, OnADsparkModel) { simulate_on(ragged_config(DrafterKind::kDspark), 50); }

TEST(Simulation, SlowOnAV41Model) { simulate_on(ragged_v41_config(), 80, 5, 80); }

TEST(Simulation, SlowOnTheTinyModel) { simulate_on(synth_preset("tiny"), 100); }

}  // namespace
}  // namespace lockstep::testing
