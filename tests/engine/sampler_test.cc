// Each setting against a plain reference, and the frequencies of what is sampled.

#include <cmath>
#include <numeric>

#include "engine/harness.h"

namespace lockstep::testing {
namespace {

// Counts against probabilities. Cells with fewer than five expected are pooled.
struct ChiSquare {
  ChiSquare(const std::vector<int>& counts, const std::vector<double>& probabilities) {
    const double draws = std::accumulate(counts.begin(), counts.end(), 0.0);
    double rare_expected = 0;
    double rare_count = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      const double expected = draws * probabilities[i];
      if (expected >= 5) {
        add(counts[i], expected);
      } else {
        rare_expected += expected;
        rare_count += counts[i];
      }
    }
    if (rare_expected > 0) add(rare_count, rare_expected);
  }

  void add(double count, double expected) {
    value += (count - expected) * (count - expected) / expected;
    ++cells;
  }

  // Chance exceeds it once in 30,000 times (Wilson and Hilferty's approximation).
  double bound() const {
    const double freedom = std::max(1, cells - 1);
    return freedom * std::pow(1 - 2 / (9 * freedom) + 4 * std::sqrt(2 / (9 * freedom)), 3);
  }

  double value = 0;
  int cells = 0;
};

std::vector<double> softmax_of(std::vector<double> logits, double temperature) {
  const double largest = std::ranges::max(logits);
  for (double& value : logits) value = std::exp((value - largest) / temperature);
  const double total = std::accumulate(logits.begin(), logits.end(), 0.0);
  for (double& value : logits) value /= total;
  return logits;
}

TEST(Sampler, HelpersDoNotChangeTheToken) {
  constexpr int kVocabulary = 10007;
  Arena arena;
  const Sampler sampler(kVocabulary, kernels_for(Isa::kAuto), 1, arena);
  std::vector<float> logits(round_up(kVocabulary, kLanes));
  for (int i = 0; i < kVocabulary; ++i) logits[i] = static_cast<float>(i * 17 % 37) / 8;
  ThreadPool pool(3);
  for (const Sampling& sampling : {Sampling{}, Sampling{.top_p = 0.99F}, Sampling{.top_k = 1}}) {
    for (int seed = 0; seed < 50; ++seed) {
      const SamplerSettings settings = {&sampling, noise_key(seed, 0)};
      EXPECT_EQ(sampler.sample(logits.data(), settings, {}, nullptr, 0, &pool),
                sampler.sample(logits.data(), settings, {}, nullptr, 0));
    }
  }
}

class SamplerTest : public ::testing::Test {
 protected:
  static constexpr int kVocabulary = 37;
  static constexpr int32_t kEos = 1;
  static constexpr int kPromptLength = 3;

  SamplerTest() {
    for (int i = 0; i < kVocabulary; ++i) logits_[i] = static_cast<float>(i * 17 % 37) / 8 - 3;
    logits_[kEos] = 1.3F;
  }

  int32_t draw(const Sampling& sampling, uint64_t seed, int choice = 0) const {
    return sampler_.sample(logits_.data(),
                           {&sampling, noise_key(seed, choice), kPromptLength, kEos}, context_,
                           allowed_.empty() ? nullptr : allowed_.data(), 0);
  }

  std::vector<double> adjusted(const Sampling& sampling) const {
    std::vector<double> values(logits_.begin(), logits_.begin() + kVocabulary);
    const auto reply = std::span(context_).subspan(kPromptLength);
    for (int32_t id = 0; id < kVocabulary; ++id) {
      double& value = values[id];
      if (sampling.logit_bias.contains(id)) value += sampling.logit_bias.at(id);
      if (std::ranges::count(context_, id) > 0) {
        value *= value > 0 ? 1 / sampling.repetition_penalty : sampling.repetition_penalty;
      }
      const auto uses = static_cast<double>(std::ranges::count(reply, id));
      value -= uses * sampling.frequency_penalty + (uses > 0 ? sampling.presence_penalty : 0);
      const bool ends = (id == kEos && !sampling.ignore_eos) ||
                        std::ranges::count(sampling.stop_token_ids, id) > 0;
      if (ends && std::ssize(reply) < sampling.min_tokens) value = -1e9;
      if (!allowed_.empty() && (allowed_[id / 32] >> id % 32 & 1) == 0) value = -1e10;
    }
    return values;
  }

  std::vector<double> reference(const Sampling& sampling) const {
    std::vector<double> values = adjusted(sampling);
    std::vector<int> order(kVocabulary);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int id) { return values[id]; });
    const auto keep_while = [&](const auto& keeps) {
      const std::vector<double> shares = softmax_of(values, sampling.temperature);
      double above = 0;
      for (int rank = 0; rank < kVocabulary; above += shares[order[rank++]]) {
        const double relative = shares[order[rank]] / shares[order[0]];
        if (rank > 0 && !keeps(rank, relative, above)) values[order[rank]] = -1e10;
      }
    };
    keep_while([&](int, double relative, double) { return relative >= sampling.min_p; });
    keep_while(
        [&](int rank, double, double) { return sampling.top_k == 0 || rank < sampling.top_k; });
    keep_while([&](int, double, double above) { return above < sampling.top_p; });
    return softmax_of(values, sampling.temperature);
  }

  void expect_reference(Sampling sampling) const {
    constexpr int kDraws = 20000;
    const std::vector<double> expected = reference(sampling);
    std::vector<int> counts(kVocabulary);
    for (int seed = 0; seed < kDraws; ++seed) ++counts.at(draw(sampling, seed));
    for (int id = 0; id < kVocabulary; ++id) {
      EXPECT_FALSE(expected[id] == 0 && counts[id] > 0) << "token " << id << " is ruled out";
      EXPECT_FALSE(expected[id] * kDraws > 20 && counts[id] == 0) << "token " << id << " is not";
    }
    const ChiSquare test(counts, expected);
    EXPECT_LT(test.value, test.bound());
    sampling.temperature = 0;
    EXPECT_EQ(draw(sampling, 0), std::ranges::max_element(expected) - expected.begin());
  }

  std::vector<float> logits_ = std::vector<float>(64);
  Tokens context_ = {13, 2, 26, 26, 15, 15, 15, 9};
  std::vector<uint32_t> allowed_;
  Arena arena_;
  const Sampler sampler_{kVocabulary, kernels_for(Isa::kAuto), 1, arena_};
};

TEST_F(SamplerTest, Temperature) {
  for (const float temperature : {0.01F, 0.5F, 1.0F, 100.0F})
    expect_reference({.temperature = temperature});
}

TEST_F(SamplerTest, TopK) {
  for (const int k : {1, 5, 36, 37, 1000}) expect_reference({.top_k = k});
}

TEST_F(SamplerTest, TopP) {
  for (const float p : {0.0F, 0.3F, 0.95F}) expect_reference({.temperature = 0.7F, .top_p = p});
}

TEST_F(SamplerTest, MinP) {
  for (const float p : {0.05F, 0.5F, 1.0F}) expect_reference({.temperature = 2, .min_p = p});
}

TEST_F(SamplerTest, Bias) { expect_reference({.logit_bias = {{0, 5}, {13, -100}}}); }

TEST_F(SamplerTest, Penalties) {
  for (const float penalty : {0.3F, 3.0F}) expect_reference({.repetition_penalty = penalty});
  for (const float penalty : {-0.5F, 2.0F}) {
    expect_reference({.presence_penalty = penalty});
    expect_reference({.frequency_penalty = penalty});
  }
}

TEST_F(SamplerTest, MinTokensPostponesEveryEnd) {
  for (const int least : {5, 6}) expect_reference({.min_tokens = least, .stop_token_ids = {13}});
  expect_reference({.min_tokens = 6, .ignore_eos = true});
}

TEST_F(SamplerTest, AllSettingsInTheirOrder) {
  allowed_ = {0xFFFF7FFF, 0x1B};
  expect_reference({.logit_bias = {{26, 2}, {9, 4}},
                    .repetition_penalty = 1.5F,
                    .presence_penalty = 0.5F,
                    .frequency_penalty = 0.25F,
                    .temperature = 1.5F,
                    .min_p = 0.2F,
                    .top_k = 12,
                    .top_p = 0.8F,
                    .min_tokens = 9});
}

TEST_F(SamplerTest, AMaskOutranksMinTokens) {
  allowed_ = {1U << kEos, 0};
  expect_reference({.top_k = 5, .top_p = 0.9F, .min_tokens = 9});
}

TEST_F(SamplerTest, TiesGoToTheLowerId) {
  logits_[30] = logits_[7] = logits_[20] = 9;
  expect_reference({.top_k = 2});
  expect_reference({.top_p = 0.5F});
}

TEST_F(SamplerTest, ChoicesAndPositionsHaveIndependentNoise) {
  const Sampling sampling = {.temperature = 3};
  const std::vector<double> shares = reference(sampling);
  constexpr int kDraws = 4000;
  std::array<int, 2> same{};
  for (int seed = 0; seed < kDraws; ++seed) {
    const int32_t first = draw(sampling, seed);
    same[0] += draw(sampling, seed, 1) == first ? 1 : 0;
    context_.push_back(0);
    same[1] += draw(sampling, seed) == first ? 1 : 0;
    context_.pop_back();
  }
  const double chance =
      kDraws * std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.);
  for (const int count : same) EXPECT_NEAR(count, chance, 4 * std::sqrt(chance));
}

TEST_F(SamplerTest, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    logits_[kVocabulary - 1] = bad;
    EXPECT_EQ(draw({}, 0), kNoToken);
  }
}

TEST_F(SamplerTest, ScoresAreTheLogSoftmax) {
  const std::vector<double> shares = reference({});
  Token token = {.id = 5};
  sampler_.score(logits_.data(), kMaxTopLogprobs, token, 0);
  EXPECT_NEAR(token.logprob, std::log(shares[5]), 1e-5);
  ASSERT_EQ(token.top.size(), kVocabulary);
  EXPECT_TRUE(std::ranges::is_sorted(token.top, std::greater(), &Candidate::logprob));
  for (const Candidate& each : token.top)
    EXPECT_NEAR(each.logprob, std::log(shares[each.id]), 1e-5);
  const std::vector<Candidate> best(token.top.begin(), token.top.begin() + 3);
  sampler_.score(logits_.data(), 3, token, 0);
  EXPECT_EQ(token.top, best);
}

// A bias leaves three tokens, so a reply of three is one of 27. Its last two can come from drafts.
TEST(SamplingStatistics, SlowRepliesFollowTheModelWithDraftsOnAndOff) {
  constexpr int32_t kFirst = 40;
  constexpr float kTemperature = 2.5F;
  const Synthetic files;
  TestModel model(files.folder());
  const auto plain = model.core();
  const auto probabilities_at = [&](double temperature) {
    std::vector<double> joint;
    for (int cell = 0; cell < 27; ++cell) {
      const Tokens tokens = {0, kFirst + cell / 9, kFirst + cell / 3 % 3, kFirst + cell % 3};
      const std::vector<float> logits = model.logits(*plain, tokens);
      joint.push_back(1);
      for (int i = 0; i < 3; ++i) {
        const float* row = &logits[i * model.config().vocab_size + kFirst];
        joint.back() *= softmax_of({row, row + 3}, temperature)[tokens[i + 1] - kFirst];
      }
    }
    return joint;
  };

  Sampling sampling = {.temperature = kTemperature, .max_tokens = 4};
  for (int i = 0; i < 3; ++i) sampling.logit_bias[kFirst + i] = 100;
  for (const int depth : {0, 2}) {
    const auto core = model.core({.sequences = 16, .depth = depth});
    std::vector<Recorded> all;
    for (int i = 0; i < 3000; ++i) {
      sampling.seed = 3000 * depth + i;
      all.push_back(model.submit(*core, {0}, sampling));
    }
    core->run_until_idle();
    std::vector<int> counts(27);
    for (const Recorded& each : all) {
      const Tokens ids = ids_of(each->reply);
      ++counts.at(9 * ids[0] + 3 * ids[1] + ids[2] - 13 * kFirst);
    }
    const ChiSquare test(counts, probabilities_at(kTemperature));
    EXPECT_LT(test.value, test.bound()) << "depth " << depth;
    const ChiSquare wrong(counts, probabilities_at(0.75 * kTemperature));
    EXPECT_GT(wrong.value, wrong.bound()) << "the test is too weak to notice another temperature";
    EXPECT_EQ(core->statistics().accepted_drafts > 1000, depth > 0);
    EXPECT_EQ(core->statistics().rejected_drafts > 1000, depth > 0);
  }
}

}  // namespace
}  // namespace lockstep::testing
