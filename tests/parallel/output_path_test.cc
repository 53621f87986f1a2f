// Attention, all-to-all, sharded projection and reduce-scatter, composed.

#include <cstring>

#include "checkpoint/safetensors/safetensors_checkpoint.h"
#include "model/layers.h"
#include "parallel/cluster.h"
#include "parallel/plain_attention.h"

namespace lockstep::testing {
namespace {

constexpr int kCapacityRows = 64;
constexpr int kSequences = 2;
constexpr int kLongest = 160;
// The rows of each sequence in each step: two full steps, uneven ones, and ones that leave ranks
// without a token. The fourth completes a ratio-128 entry.
constexpr std::array<std::array<int, kSequences>, 6> kSteps = {
    {{59, 5}, {64, 0}, {4, 3}, {2, 1}, {1, 0}, {22, 15}}};
// All ones is not a number, so reading it spoils the result.
constexpr std::byte kPoison{0xFF};
// Of a row's largest value. Float32 rounds at 6e-8, in sums of some hundred terms.
constexpr double kFloatError = 2e-5;

// Where a token's row lies in the inputs and the outputs.
int token_number(int sequence, int position) { return sequence * kLongest + position; }

// One rank's attention, with its own weights, caches and buffers.
class AttentionRank {
 public:
  AttentionRank(const Checkpoint& checkpoint, Precision precision, RankGroup& group)
      : machine_{kernels_for(Isa::kAuto), pool_, &group},
        weights_(checkpoint, precision, false, arena_, group.place()),
        cache_(CacheLayout(weights_.config, precision), pool_pages(), arena_),
        scratch_(arena_, {.rows = kCapacityRows, .positions = kLongest}, precision),
        layers_(weights_, cache_, machine_, scratch_),
        plan_({kCapacityRows, kSequences, pool_pages(), weights_.config.window}, nullptr, arena_),
        x_(scratch_.activations(weights_.config.hidden_size)) {
    weights_.load(weights_.experts.count(), machine_);
    std::iota(page_ids_.begin(), page_ids_.end(), 0);
  }

  // Reads and writes only the rows that this rank owns.
  void step(const std::array<int, kSequences>& counts, bool by_rows, Rows<const float> inputs,
            Rows<float> outputs) {
    const std::vector<int> tokens = plan(counts);
    for (const Scratch::Buffer& buffer : scratch_.buffers())
      std::fill_n(buffer.data, buffer.rows * buffer.row_bytes, kPoison);

    const int width = weights_.config.hidden_size;
    const Pass pass = layers_.begin(plan_, by_rows);
    pass.for_own_rows([&](int row) {
      std::copy_n(inputs[tokens[row]], width, x_.values[row]);
      x_.quantize(machine_.kernels, row);
    });
    layers_.observer = [&](const Observation& seen) {
      if (seen.operation != "attention output") return;
      for (int row = seen.valid.begin; row < seen.valid.end; ++row)
        std::memcpy(outputs[tokens[row]], seen.rows[row], seen.row_bytes);
    };
    layers_.attention.run(pass, weights_.layers[0], x_, layers_.residual.writer(nullptr));
    expect_tails_poisoned();
  }

 private:
  static PerKind<int> pool_pages() {
    PerKind<int> pages{};
    for (const PageKind kind : kPageKinds)
      pages[kind] = kSequences * ceil_div(kLongest, page_tokens(kind));
    return pages;
  }

  // Returns each row's token number.
  std::vector<int> plan(const std::array<int, kSequences>& counts) {
    std::vector<Chunk> chunks;
    std::vector<int> tokens;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      if (counts[sequence] == 0) continue;
      Chunk& chunk = chunks.emplace_back();
      chunk.tokens = std::span(token_ids_).first(counts[sequence]);
      chunk.first_position = lengths_[sequence];
      for (const PageKind kind : kPageKinds) {
        const size_t pages = pool_pages()[kind] / kSequences;
        chunk.tables[kind].pages = std::span(page_ids_).subspan(sequence * pages, pages);
      }
      for (int i = 0; i < counts[sequence]; ++i)
        tokens.push_back(token_number(sequence, lengths_[sequence]++));
    }
    plan_.build(chunks);
    return tokens;
  }

  void expect_tails_poisoned() const {
    for (int number = 0; const Scratch::Buffer& buffer : scratch_.buffers()) {
      const int active = std::min(buffer.rows, plan_.rows * buffer.rows_per_token);
      const std::vector<std::byte> poison((buffer.rows - active) * buffer.row_bytes, kPoison);
      EXPECT_TRUE(std::equal(poison.begin(), poison.end(), buffer.data + active * buffer.row_bytes))
          << "buffer " << number << " after " << plan_.rows << " rows";
      ++number;
    }
  }

  Arena arena_;
  ThreadPool pool_{1};
  CpuContext machine_;
  Weights weights_;
  KvCache cache_;
  Scratch scratch_;
  Layers layers_;
  StepPlan plan_;
  Activations x_;
  std::array<int32_t, kCapacityRows> token_ids_{};
  std::array<int32_t, size_t{kSequences} * kLongest> page_ids_{};
  std::array<int, kSequences> lengths_{};
};

// The parameter is the layer's ratio.
class ComposedOutputPath : public ::testing::TestWithParam<int> {
 protected:
  ComposedOutputPath() {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (float& value : inputs_) value = normal(random);
  }

  static Config one_layer() {
    Config config = grouped_config(8);
    config.layers = 1;
    config.compress_ratios = {GetParam()};
    config.heads = 16;
    config.index_heads = 16;
    config.experts = 3;
    config.expert_width = 32;
    return config;
  }

  // Every token's output, from its owner. Split by heads, all ranks own it and must agree.
  std::vector<float> sharded(Precision precision, int ranks, bool by_rows) const {
    std::vector outputs(by_rows ? 1 : ranks, std::vector<float>(inputs_.size()));
    run_ranks(ranks, [&](RankGroup& group) {
      AttentionRank rank(checkpoint_, precision, group);
      float* own = outputs[by_rows ? 0 : group.place().rank].data();
      for (const auto& counts : kSteps)
        rank.step(counts, by_rows, {inputs_.data(), width_}, {own, width_});
    });
    for (const std::vector<float>& each : outputs) EXPECT_TRUE(same_bits(each, outputs[0]));
    return outputs[0];
  }

  // By token number.
  std::map<int, PlainAttention::Vector> unsharded() const {
    std::map<int, PlainAttention::Vector> outputs;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      PlainAttention plain(checkpoint_, 0);
      int token = token_number(sequence, 0);
      for (const auto& counts : kSteps) {
        for (int i = 0; i < counts[sequence]; ++i, ++token) {
          const float* x = &inputs_[token * width_];
          outputs[token] = plain.next({x, x + width_});
        }
      }
    }
    return outputs;
  }

  const Synthetic files_{one_layer()};
  const SafetensorsCheckpoint checkpoint_{files_.folder()};
  const size_t width_ = checkpoint_.config().hidden_size;
  std::vector<float> inputs_ = std::vector<float>(width_ * kSequences * kLongest);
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
