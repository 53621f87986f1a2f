// The policy on made-up step times.

#include "engine/scheduler/draft_policy.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep::testing {
namespace {

// A plain step takes one second, and each draft adds `draft_cost`.
class PolicyTrial {
 public:
  static constexpr int kDeepest = 4;

  // Tokens a second for each sequence.
  double run(double acceptance, double draft_cost, int sequences = 1) {
    std::vector<StepItem> items(sequences);
    double tokens = 0;
    double seconds = 0;
    for (int step = 0, drafts = 0; step < 4000; ++step) {
      const int depth = policy_.choose(sequences);
      for (StepItem& item : items) {
        item.samples = true;
        item.length = 1;
        item.drafts = drafts;
        item.rows = drafts + 1;
        item.sampled.resize(1);
        while (std::ssize(item.sampled) <= drafts && chance() < acceptance) {
          item.sampled.emplace_back();
        }
        tokens += static_cast<double>(item.sampled.size()) / sequences;
      }
      // Verifying and drafting share the cost. One step in twenty is disturbed.
      const double time = 1 + draft_cost * (0.7 * drafts + 0.3 * depth);
      policy_.record({items, depth}, chance() < 0.05 ? 3 * time : time);
      seconds += time;
      drafts = depth;
    }
    return tokens / seconds;
  }

  static double best_rate(double acceptance, double draft_cost) {
    double best = 1;
    double tokens = 1;
    double reached = 1;
    for (int depth = 1; depth <= kDeepest; ++depth) {
      tokens += reached *= acceptance;
      best = std::max(best, tokens / (1 + draft_cost * depth));
    }
    return best;
  }

 private:
  double chance() { return static_cast<double>(random_()) * 0x1p-32; }

  DraftPolicy policy_{kDeepest, 8};
  std::mt19937 random_{1};
};

TEST(DraftPolicy, DraftsThatAreAlwaysWrongCostUnderFivePercent) {
  for (const double cost : {0.05, 0.2, 0.5, 1.0, 2.0}) {
    for (const int sequences : {1, 8}) {
      EXPECT_GT(PolicyTrial().run(0, cost, sequences), 0.95) << cost << " for " << sequences;
    }
  }
}

TEST(DraftPolicy, ComesNearTheBestFixedDepth) {
  for (const double acceptance : {0.3, 0.6, 0.8, 0.95}) {
    for (const double cost : {0.05, 0.2, 0.5, 1.2}) {
      EXPECT_GT(PolicyTrial().run(acceptance, cost), 0.9 * PolicyTrial::best_rate(acceptance, cost))
          << acceptance << " at " << cost;
    }
  }
}

TEST(DraftPolicy, FollowsChangesOfTextAndOfLoad) {
  PolicyTrial trial;
  EXPECT_GT(trial.run(0, 0.2), 0.95);
  EXPECT_GT(trial.run(0.9, 0.2), 0.9 * PolicyTrial::best_rate(0.9, 0.2));
  EXPECT_GT(trial.run(0.9, 1.5, 8), 0.95);
  EXPECT_GT(trial.run(0.9, 0.2), 0.9 * PolicyTrial::best_rate(0.9, 0.2));
  EXPECT_GT(trial.run(0, 0.2), 0.95);
}

}  // namespace
}  // namespace lockstep::testing
