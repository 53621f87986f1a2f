// How much work the scheduler gives a model with V4.1-Flash's layers, by count.

#include "engine/harness.h"

namespace lockstep::testing {
namespace {

class FlashCone : public ::testing::Test {
 protected:
  static constexpr Cone kCone = {.layers = 40, .reach = 127, .last_source = 20};

  static SchedulerConfig limits() {
    return {.max_model_len = 1 << 16,
            .max_sequences = 4,
            .max_rows = 512,
            .pools = {window_pool(128), history_pool(), state_pool(2)},
            .cone = kCone,
            .history_pages = 1 << 14,
            .restore_points = 256};
  }

  Recorded submit(const Tokens& prompt, int reply_tokens = 1) {
    auto made = std::make_shared<RecordedSequence>(prompt, Sampling{.max_tokens = reply_tokens}, 1,
                                                   limits().max_model_len);
    scheduler_.add(made);
    return made;
  }

  // Runs what has been submitted. The work is in tokens of a full pass.
  double work() {
    int64_t layer_rows = 0;
    while (!scheduler_.idle()) {
      const Step step = scheduler_.schedule(0);
      for (StepItem& item : step.items) {
        const int end = item.first_position + item.rows;
        for (int layer = 0; layer < kCone.layers; ++layer)
          layer_rows += std::clamp(end - kCone.first_input(layer + 1, item.aim), 0, item.rows);
        if (item.samples) item.sampled.push_back({item.tokens[item.length] = 5});
      }
      scheduler_.complete(step);
      scheduler_.deliver();
      scheduler_.audit();
    }
    return static_cast<double>(layer_rows) / kCone.layers;
  }

  double work_for(const Tokens& prompt) {
    submit(prompt);
    return work();
  }

  Scheduler scheduler_{limits()};
};

TEST_F(FlashCone, ALongPromptCostsLittleMoreThanHalf) {
  const double share = work_for(random_tokens(32768, 1)) / 32768;
  fmt::print("32,768 tokens: {:.1f}% of a full pass\n", 100 * share);
  EXPECT_GT(share, 0.5);
  EXPECT_LE(share, 0.58);
}

TEST_F(FlashCone, TheNextTurnCostsItsNewTokensAndAPageAtMost) {
  Tokens conversation = random_tokens(9000, 1);
  for (int turn = 0; turn < 8; ++turn) {
    const Recorded reply = submit(conversation, 70 * turn + 1);
    work();
    // A client may send the reply back, or change it from its first token on.
    const Tokens added = random_tokens(40 + 90 * turn, turn);
    conversation = joined(
        reply->known().first(turn % 2 == 0 ? reply->length : conversation.size() - 1), added);
    EXPECT_LE(work_for(conversation), added.size() + kPageTokens) << turn;
  }
}

TEST_F(FlashCone, AnEditCostsTheTokensAfterItAndAtMost3000More) {
  const Tokens first = random_tokens(32768, 1);
  work_for(first);
  double most = 0;
  for (int edit = 32767; edit > 0; edit -= 1531) {
    for (const int after : {1, 32768 - edit}) {
      const Tokens prompt =
          joined(std::span(first).first(edit - (after == 1 ? 0 : 130)), random_tokens(after, edit));
      most = std::max(most, work_for(prompt) - after);
    }
  }
  fmt::print("an edit: at most {:.0f} tokens' work besides\n", most);
  EXPECT_LE(most, 3000);
}

TEST_F(FlashCone, ABatchPaysForItsSharedPrefixOnce) {
  const Tokens shared = random_tokens(40 * kPageTokens, 1);
  const double alone = work_for(joined(random_tokens(40 * kPageTokens, 2), random_tokens(300, 3)));
  for (int i = 0; i < 20; ++i) submit(joined(shared, random_tokens(300, 10 + i)));
  EXPECT_LE(work(), alone + 20 * 300);
}

TEST_F(FlashCone, RequestsThatLeaveAKnownPrefixTogetherShareOneRebuild) {
  const Tokens known = random_tokens(20000, 1);
  work_for(known);
  for (int i = 0; i < 8; ++i)
    submit(joined(std::span(known).first(80 * kPageTokens), random_tokens(50, 10 + i)));
  EXPECT_LE(work(), 2500 + 8 * 50);
}

}  // namespace
}  // namespace lockstep::testing
