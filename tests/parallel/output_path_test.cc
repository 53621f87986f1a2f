// Attention, all-to-all, sharded projection and reduce-scatter, composed.

#include <cstring>

#include "checkpoint/safetensors/safetensors_checkpoint.h"
#include "parallel/one_layer.h"
#include "parallel/plain_attention.h"

namespace lockstep::testing {
namespace {

constexpr int kSequences = 2;
constexpr int kLongest = 160;
// The rows of each sequence in each step: two full steps, uneven ones, and ones that leave ranks
// without a token. The fourth completes a ratio-128 entry.
constexpr std::array<std::array<int, kSequences>, 6> kSteps = {
    {{59, 5}, {64, 0}, {4, 3}, {2, 1}, {1, 0}, {22, 15}}};
// Of a row's largest value. Float32 rounds at 6e-8, in sums of some hundred terms.
constexpr double kFloatError = 2e-5;

// Where a token's row lies in the inputs and the outputs.
int token_number(int sequence, int position) { return sequence * kLongest + position; }

// The parameter is the layer's ratio.
class ComposedOutputPath : public ::testing::TestWithParam<int> {
 protected:
  // What every token's owner saw of an operation. Split by heads, all ranks own it and must agree.
  std::vector<float> sharded(Precision precision, int ranks, bool by_rows,
                             std::string_view operation = "attention output") const {
    std::vector outputs(by_rows ? 1 : ranks, std::vector<float>(width_ * tokens_.size()));
    run_ranks(ranks, [&](RankGroup& group) {
      OneLayer rank(checkpoint_, {.precision = precision,
                                  .sequences = kSequences,
                                  .longest = kLongest,
                                  .by_rows = by_rows,
                                  .group = &group});
      const Rows<float> own = {outputs[by_rows ? 0 : group.place().rank].data(), width_};
      std::array<int, kSequences> lengths{};
      for (const auto& counts : kSteps) {
        std::vector<Chunk> chunks;
        std::vector<int> numbers;
        for (int sequence = 0; sequence < kSequences; ++sequence) {
          if (counts[sequence] == 0) continue;
          const auto tokens = std::span(tokens_).subspan(token_number(sequence, lengths[sequence]),
                                                         counts[sequence]);
          chunks.push_back(rank.chunk(sequence, lengths[sequence], tokens));
          for (int i = 0; i < counts[sequence]; ++i)
            numbers.push_back(token_number(sequence, lengths[sequence]++));
        }
        rank.step(chunks, [&](const Observation& seen) {
          if (seen.operation != operation) return;
          for (int row = seen.valid.begin; row < seen.valid.end; ++row)
            std::memcpy(own[numbers[row]], seen.rows[row], seen.row_bytes);
        });
      }
    });
    for (const std::vector<float>& each : outputs) EXPECT_TRUE(same_bits(each, outputs[0]));
    return outputs[0];
  }

  // By token number.
  std::map<int, PlainAttention::Vector> unsharded() const {
    const std::vector<float> inputs = sharded(Precision::kF32Plain, 1, false, "attention input");
    std::map<int, PlainAttention::Vector> outputs;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      PlainAttention plain(checkpoint_, 0);
      int token = token_number(sequence, 0);
      for (const auto& counts : kSteps) {
        for (int i = 0; i < counts[sequence]; ++i, ++token) {
          const float* x = &inputs[token * width_];
          outputs[token] = plain.next({x, x + width_});
        }
      }
    }
    return outputs;
  }

  const Synthetic files_{one_layer_config(GetParam())};
  const SafetensorsCheckpoint checkpoint_{files_.folder()};
  const size_t width_ = checkpoint_.config().hidden_size;
  const Tokens tokens_ = random_tokens(kSequences * kLongest, 1);
};

TEST_P(ComposedOutputPath, MatchesAPlainUnshardedComputation) {
  const std::map<int, PlainAttention::Vector> expected = unsharded();
  for (const int ranks : {1, 2, 4}) {
    for (const bool by_rows : {false, true}) {
      const std::vector<float> outputs = sharded(Precision::kF32Plain, ranks, by_rows);
      for (const auto& [token, row] : expected) {
        const double largest = std::max(std::ranges::max(row), -std::ranges::min(row));
        for (size_t i = 0; i < width_; ++i) {
          ASSERT_NEAR(outputs[token * width_ + i], row[i], kFloatError * largest)
              << ranks << " ranks, by rows " << by_rows << ", token " << token;
        }
      }
    }
  }
}

TEST_P(ComposedOutputPath, HasOneRanksBitsInBothLayouts) {
  for (const Precision precision : kAllPrecisions) {
    const std::vector<float> expected = sharded(precision, 1, false);
    ASSERT_TRUE(std::ranges::all_of(expected, [](float value) { return std::isfinite(value); }));
    for (const int ranks : {2, 4}) {
      for (const bool by_rows : {false, true}) {
        EXPECT_TRUE(same_bits(sharded(precision, ranks, by_rows), expected))
            << name_of(precision) << ", " << ranks << " ranks, by rows " << by_rows;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ratio, ComposedOutputPath, ::testing::Values(0, kShortRatio, kLongRatio),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::testing
