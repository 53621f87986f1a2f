// A busy server's scheduler and caches, without a model. A seed decides the budgets, the clients,
// the disk's faults and the clock. LOCKSTEP_SIMULATION_SEED is the first seed, and
// LOCKSTEP_SIMULATION_STEPS how many steps to take in all.

#include <cstdlib>

#include "base/error.h"
#include "engine/fake_engine.h"

namespace lockstep::testing {
namespace {

// A client that reads at its own pace, and is dropped if it falls too far behind.
class SimulatedClient final : public RecordedSequence {
 public:
  using RecordedSequence::RecordedSequence;

  void deliver() override {
    delivered = static_cast<int>(reply.size());
    endings += finish != Finish::kNone ? 1 : 0;
  }

  int steps_per_read = 1;
  int read = 0;
  int delivered = 0;
  int endings = 0;
};

enum class Planted { kNothing, kLostPage, kWrongBytes, kEndlessRead, kExtraPlace, kSecondEnding };

class ServerSimulation {
 public:
  static constexpr int kSteps = 2000;

  explicit ServerSimulation(uint32_t seed, Planted planted = Planted::kNothing)
      : seed_(seed),
        random_(seed),
        planted_(planted),
        limits_(draw_limits()),
        engine_(with_plant(limits_), seed % 4 != 3 ? &disk_ : nullptr) {
    disk_.corrupts = planted == Planted::kWrongBytes;
    engine_.seconds_for = [this](int rows) {
      return seconds_at_best(rows) * (1 + below(kMostSlowdown));
    };
  }

  // Returns what went wrong, or nothing.
  std::string run() try {
    for (; steps < kSteps || !engine_.scheduler.idle(); ++steps) {
      if (steps < kSteps) arrive();
      act_as_clients();
      act_as_disk();
      const double start = engine_.seconds;
      const Step step = engine_.step(below(limits_.max_depth + 1));
      check_step(step);
      check_pause(step, engine_.seconds - start);
      plant();
      check_turns();
      check_order();
      std::erase_if(parties_, std::bind_front(&ServerSimulation::check_ended, this));
      if (steps > 10 * kSteps) fail("the scheduler never falls idle");
    }
    if (!parties_.empty() || statistics().cache_usage != 0) fail("something is left over");
    return "";
  } catch (const std::exception& error) {
    return fmt::format("seed {}, step {}: {}", seed_, steps, error.what());
  }

  Statistics statistics() const { return engine_.scheduler.statistics(); }

  int steps = 0;
  int longest_wait = 0;
  int dropped_readers = 0;

 private:
  using Client = std::shared_ptr<SimulatedClient>;

  struct Group {
    std::vector<Client> clients;
    int64_t progress = 0;
    int waited = 0;  // steps since it last made any
  };

  static constexpr int kMostParties = 6;
  static constexpr int kLongestReply = 150;
  static constexpr int kMostUnread = 20;
  static constexpr int kMostSlowdown = 3;
  // Each other party may have a turn first, and one may be computed twice.
  static constexpr int kPatience = 1000;

  static double seconds_at_best(int rows) { return 20.0 + rows; }

  int below(size_t bound) { return static_cast<int>(random_() % bound); }

  SchedulerConfig draw_limits() {
    SchedulerConfig limits = {.max_model_len = 5 * kPageTokens,
                              .max_sequences = 1 + below(6),
                              .max_rows = std::array{23, 64, 129, 400}[below(4)],
                              .max_depth = std::array{0, 1, 5, 16}[below(4)],
                              .pools = sample_pools(std::array{128, 37, 200}[below(3)]),
                              .history_pages = 5 + below(1 + below(10)),
                              .restore_points = below(7),
                              .decode_share = std::array{0.0, 0.3, 0.6}[below(3)]};
    limits.lookahead = std::max(limits.max_depth, kShortGroup);
    limits.prefix_caching = seed_ % 16 != 15;
    return limits;
  }

  SchedulerConfig with_plant(SchedulerConfig limits) const {
    limits.max_sequences += planted_ == Planted::kExtraPlace ? 1 : 0;
    return limits;
  }

  // Fresh, or one that repeats, edits or continues a recent request.
  Tokens draw_prompt() {
    std::span<const int32_t> start;
    if (!recent_.empty() && below(5) > 0) {
      start = recent_[below(recent_.size())]->known();
      if (below(2) == 0) start = start.first(1 + below(start.size()));
    }
    const int fresh = start.empty() || below(3) > 0 ? 1 + below(below(2) == 0 ? 9 : 400) : 0;
    Tokens prompt = joined(start, random_tokens(fresh, random_()));
    if (std::ssize(prompt) >= limits_.max_model_len)
      prompt.resize(limits_.max_model_len - 1 - below(kPageTokens));
    return prompt;
  }

  void arrive() {
    if (std::ssize(parties_) == kMostParties || below(steps / 250 % 2 == 0 ? 3 : 30) > 0) return;
    const auto party = std::make_shared<Party>();
    Group& group = parties_.emplace_back();
    const bool one_prompt = below(2) == 0;
    Tokens prompt;
    for (int count = below(5) == 0 ? 2 + below(10) : 1; count > 0; --count) {
      if (prompt.empty() || !one_prompt) prompt = draw_prompt();
      Sampling sampling = {.max_tokens = below(below(5) == 0 ? kLongestReply : 20)};
      if (below(10) == 0) sampling.prompt_logprobs = 0;
      const auto client =
          std::make_shared<SimulatedClient>(prompt, sampling, 1, limits_.max_model_len);
      client->party = party;
      client->steps_per_read = below(4) == 0 ? 2 + below(20) : 1;
      engine_.scheduler.add(group.clients.emplace_back(client));
    }
    recent_.push_back(group.clients[0]);
    if (recent_.size() > 12) recent_.pop_front();
  }

  void act_as_clients() {
    for (const Group& group : parties_) {
      const bool hangs_up = planted_ != Planted::kEndlessRead && below(400) == 0;
      for (const Client& client : group.clients) {
        if (client->steps_per_read == 1) client->read = client->delivered;
        if (steps % client->steps_per_read == 0 && client->read < client->delivered) ++client->read;
        const bool behind = client->delivered - client->read > kMostUnread;
        dropped_readers += behind && !client->cancel ? 1 : 0;
        client->cancel = client->cancel || hangs_up || behind;
      }
    }
    replying_.clear();
    for_each_client([&](const Client& client) {
      if (client->computed > 0 && !client->prefills() && !client->cancel)
        replying_.emplace_back(client, client->length);
    });
    preemptions_ = statistics().preemptions;
  }

  void act_as_disk() {
    engine_.reads_stall = below(2) == 0 || planted_ == Planted::kEndlessRead;
    const bool full = steps < kSteps && steps / 100 % 5 == 4;
    disk_.room = full ? 0 : below(4);
    if (below(100) == 0) disk_.damage_every = std::array{0, 2, 7}[below(3)];
    if (below(200) > 0) return;
    const int one_in = 1 + below(4);
    disk_.evict([&](const Digest& /*key*/, PagePart /*part*/) { return below(one_in) == 0; });
  }

  void for_each_client(const std::function<void(const Client&)>& visit) const {
    for (const Group& group : parties_) std::ranges::for_each(group.clients, visit);
  }

  void plant() {
    if (steps < 50) return;
    for_each_client([&](const Client& client) {
      if (planted_ == Planted::kSecondEnding && client->finish != Finish::kNone) client->deliver();
      if (planted_ == Planted::kLostPage && client->computed > 0) {
        client->tables[kHistoryPool].pages.pop_back();
        engine_.scheduler.audit();
      }
    });
  }

  // FakeEngine::step() has audited the page accounts.
  void check_step(const Step& step) const {
    const Statistics now = statistics();
    if (step.rows() > limits_.max_rows || std::ssize(step.items) > limits_.max_sequences ||
        now.running > limits_.max_sequences || now.cache_usage < 0 || now.cache_usage > 1) {
      fail("a bound is exceeded");
    }
    const auto drafts = [](const StepItem& item) { return item.drafts > 0; };
    const auto is_cut = [](const StepItem& item) {
      return item.first_position + item.rows < item.length;
    };
    if (std::ranges::any_of(step.items, drafts) && std::ranges::any_of(step.items, is_cut))
      fail("drafts took a prefill's rows");
    for (const auto& [client, length] : replying_) {
      if (client->length == length && client->finish == Finish::kNone &&
          now.preemptions == preemptions_) {
        fail("a reply was left out of a step");
      }
    }
  }

  // Prefills pause for the replies' share of one step, and for the step that overshoots it.
  void check_pause(const Step& step, double seconds) {
    bool prefill_waits = false;
    for_each_client([&](const Client& client) {
      prefill_waits = prefill_waits || (client->computed > 0 && client->prefills());
    });
    const auto prefills = [](const StepItem& item) {
      return item.length - item.first_position > 1;
    };
    const bool paused = prefill_waits && std::ranges::none_of(step.items, prefills);
    paused_seconds_ = paused ? paused_seconds_ + seconds : 0;
    const double longest_step = kMostSlowdown * seconds_at_best(limits_.max_rows);
    if (paused_seconds_ > longest_step / (1 - limits_.decode_share)) fail("a prefill starves");
  }

  // With one place, nothing lets a party start before one that came earlier.
  void check_order() const {
    const auto had_turn = [](const Group& group) {
      return std::ranges::any_of(group.clients,
                                 [](const Client& client) { return client->started; });
    };
    bool one_waits = false;
    for (const Group& group : parties_) {
      if (limits_.max_sequences == 1 && one_waits && had_turn(group)) fail("a party was passed");
      one_waits = one_waits || (!had_turn(group) && !group.clients[0]->cancel);
    }
  }

  void check_turns() {
    for (Group& group : parties_) {
      int64_t progress = 0;
      for (const Client& client : group.clients) {
        if (client->cancel && client->finish == Finish::kNone) fail("a cancellation went unseen");
        if (client->delivered != std::ssize(client->reply)) fail("a token was not delivered");
        progress += client->finish != Finish::kNone ? limits_.max_model_len + 1 : client->computed;
      }
      // What is computed again does not count.
      group.waited = progress > group.progress ? 0 : group.waited + 1;
      group.progress = std::max(group.progress, progress);
      longest_wait = std::max(longest_wait, group.waited);
      if (group.waited > kPatience) fail("a party starves");
    }
  }

  bool check_ended(const Group& group) const {
    const auto goes_on = [](const Client& client) { return client->finish == Finish::kNone; };
    if (std::ranges::any_of(group.clients, goes_on)) return false;
    for (const Client& client : group.clients) {
      if (client->endings != 1) fail("a request ended {} times", client->endings);
      std::vector<Token> expected = engine_.plain_reply(*client);
      if (client->finish == Finish::kCancelled && client->cancel)
        expected.resize(std::min(expected.size(), client->reply.size()));
      if (client->reply != expected) fail("a reply is not the plain one");
    }
    return true;
  }

  const uint32_t seed_;
  std::mt19937 random_;
  const Planted planted_;
  const SchedulerConfig limits_;
  FakeDisk disk_;
  FakeEngine engine_;
  std::vector<Group> parties_;
  std::deque<Client> recent_;
  double paused_seconds_ = 0;
  // Before the step.
  std::vector<std::pair<Client, int>> replying_;
  uint64_t preemptions_ = 0;
};

int64_t simulation_setting(const char* name, int64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoll(value) : otherwise;
}

TEST(ServerSimulation, KeepsItsAccountsAndBoundsAndStarvesNobody) {
  const int64_t wanted = simulation_setting("LOCKSTEP_SIMULATION_STEPS", 16'000);
  auto seed = static_cast<uint32_t>(simulation_setting("LOCKSTEP_SIMULATION_SEED", 0));
  std::map<std::string, int64_t> totals;
  int longest_wait = 0;
  for (; totals["steps"] < wanted; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    ServerSimulation simulation(seed);
    ASSERT_EQ(simulation.run(), "");
    const Statistics statistics = simulation.statistics();
    totals["steps"] += simulation.steps;
    totals["dropped readers"] += simulation.dropped_readers;
    totals["choices"] += static_cast<int64_t>(statistics.finished_choices);
    totals["preemptions"] += static_cast<int64_t>(statistics.preemptions);
    totals["tokens from disk"] += static_cast<int64_t>(statistics.cached_tokens_from_disk);
    longest_wait = std::max(longest_wait, simulation.longest_wait);
  }
  for (const auto& [name, count] : totals) {
    fmt::print("{} {}, ", count, name);
    EXPECT_TRUE(count > 0 || wanted < 16'000) << name;
  }
  fmt::print("and a wait of {} steps at most\n", longest_wait);
}

TEST(ServerSimulation, FindsPlantedFaultsAndNamesTheSeed) {
  const std::map<Planted, const char*> findings = {{Planted::kLostPage, "references"},
                                                   {Planted::kWrongBytes, "not the plain one"},
                                                   {Planted::kEndlessRead, "starves"},
                                                   {Planted::kExtraPlace, "bound"},
                                                   {Planted::kSecondEnding, "times"}};
  for (const auto& [planted, words] : findings) {
    const std::string finding = ServerSimulation(1, planted).run();
    EXPECT_CONTAINS(finding, "seed 1,");
    EXPECT_CONTAINS(finding, words);
  }
}

}  // namespace
}  // namespace lockstep::testing
