#pragma once

// The outputs of DeepSeek's reference code, and the figures by which the oracles' READMEs judge.

#include <cmath>
#include <map>
#include <numeric>

#include "checkpoint/safetensors/safetensors.h"
#include "engine/harness.h"

namespace lockstep::testing {

inline constexpr std::array kOracleLengths = {5, 131, 750};
inline constexpr double kExactTolerance = 1e-3;

// A folder of ../shared/oracle with expected outputs, and the model that should give them.
struct OracleFiles {
  OracleFiles(const char* folder) : OracleFiles(folder, folder) {}
  OracleFiles(std::string expected_folder, std::string model_path)
      : expected(std::move(expected_folder)), model(std::move(model_path)) {}

  std::string expected;
  std::string model;
};

class Oracle {
 public:
  Oracle(const OracleFiles& files, Precision precision)
      : model(shared_path("oracle/" + files.model), small_options(precision)),
        variant_(precision == Precision::kF32Plain ? "plain" : "qat"),
        tensors_(
            read_safetensors(shared_path("oracle/" + files.expected) / "expected.safetensors")) {}

  Tokens prompt(int length) const { return integers_named(fmt::format("s{}.tokens", length)); }
  Tokens integers(int length, const std::string& name) const {
    return integers_named(fmt::format("s{}.{}.{}", length, variant_, name));
  }
  std::vector<float> floats(int length, const std::string& name) const {
    return tensors_.at(fmt::format("s{}.{}.{}", length, variant_, name)).read_floats();
  }

  TestModel model;

 private:
  Tokens integers_named(const std::string& name) const {
    const std::vector<int64_t> wide = tensors_.at(name).read_integers();
    return {wide.begin(), wide.end()};
  }

  std::string variant_;
  TensorMap tensors_;
};

// Differences between expected and actual rows, pooled. A value that is not finite fails the test.
class Figures {
 public:
  void add(const std::vector<float>& expected, const std::vector<float>& actual, size_t width = 1) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(std::isfinite(actual[i]));
      differences_.push_back(std::abs(expected[i] - actual[i]));
    }
    for (size_t first = 0; first < expected.size(); first += width) {
      add_row(std::span(expected).subspan(first, width), std::span(actual).subspan(first, width));
    }
  }

  double max() const { return std::ranges::max(differences_); }
  double median() {
    const auto middle = differences_.begin() + std::ssize(differences_) / 2;
    std::ranges::nth_element(differences_, middle);
    return *middle;
  }
  double kl() const { return kl_ / rows_; }
  double top1() const { return 100.0 * agreeing_ / rows_; }

  void print(const std::string& what) {
    fmt::print("{}: KL {:.2g}, median {:.2g}, max {:.2g}, top-1 {:.1f}%\n", what, kl(), median(),
               max(), top1());
  }

 private:
  static double log_total(std::span<const float> logits) {
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    return std::log(total);
  }

  void add_row(std::span<const float> expected, std::span<const float> actual) {
    const double expected_total = log_total(expected);
    const double actual_total = log_total(actual);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double logprob = expected[i] - expected_total;
      kl_ += std::exp(logprob) * (logprob - (actual[i] - actual_total));
    }
    const auto best = [](auto row) { return std::ranges::max_element(row) - row.begin(); };
    agreeing_ += best(expected) == best(actual) ? 1 : 0;
    ++rows_;
  }

  std::vector<float> differences_;
  double kl_ = 0;
  int agreeing_ = 0;
  int rows_ = 0;
};

inline Figures trunk_figures(const OracleFiles& files, Precision precision) {
  Oracle oracle(files, precision);
  const auto core = oracle.model.core({.caching = true});
  Figures figures;
  for (const int length : kOracleLengths) {
    const Tokens prompt = oracle.prompt(length);
    figures.add(oracle.floats(length, "logits"), oracle.model.logits(*core, prompt),
                oracle.model.config().vocab_size);
    if (precision != Precision::kF32Plain) continue;
    EXPECT_EQ(ids_of(oracle.model.run(*core, prompt, greedy_sampling(32))->reply),
              oracle.integers(length, "greedy_tokens"));
  }
  figures.print(fmt::format("{} in {}", files.model, name_of(precision)));
  return figures;
}

// Returns how many tensors it has compared.
inline int check_layers(const char* name) {
  constexpr int kLength = 131;
  Oracle oracle(name, Precision::kF32Plain);
  const std::map<std::string_view, const char*> values = {{"attention output", "attn_out"},
                                                          {"experts", "moe_out"},
                                                          {"streams", "residual"},
                                                          {"carried weights", "pre"},
                                                          {"expert weights", "expert_weights"}};
  const std::map<std::string_view, const char*> choices = {{"expert choice", "experts"},
                                                           {"indexer", "index_entries"},
                                                           {"candidates", "candidate_blocks"}};
  int checked = 0;
  const auto core = oracle.model.core({.rows = kLength});
  core->executor().model().set_observer([&](const Observation& seen) {
    SCOPED_TRACE(fmt::format("layer {}, {}", seen.layer, seen.operation));
    const auto tensor = [&](const auto& names) {
      ++checked;
      return fmt::format("layers.{}.{}", seen.layer, names.at(seen.operation));
    };
    const auto gather = [&]<typename T>(std::vector<T> all) {
      for (int row = 0; row < seen.plan.rows; ++row) {
        std::copy_n(row_of<T>(seen, row), seen.row_bytes / sizeof(T), std::back_inserter(all));
      }
      return all;
    };
    if (choices.contains(seen.operation)) {
      EXPECT_EQ(gather(Tokens()), oracle.integers(kLength, tensor(choices)));
    } else if (values.contains(seen.operation)) {
      Figures figures;
      figures.add(oracle.floats(kLength, tensor(values)), gather(std::vector<float>()));
      EXPECT_LE(figures.max(), kExactTolerance);
    }
  });
  oracle.model.logits(*core, oracle.prompt(kLength));
  return checked;
}

inline void gather_draft_logits(EngineCore& core, std::vector<float>& all) {
  core.executor().set_tracer([&all](const RowTrace& row) {
    if (row.operation != kDraftLogits) return;
    const auto* logits = reinterpret_cast<const float*>(row.bytes.data());
    all.insert(all.end(), logits, logits + row.bytes.size() / sizeof(float));
  });
}

inline void check_dspark_drafts(const OracleFiles& files) {
  Oracle oracle(files, Precision::kF32Plain);
  const int block = oracle.model.config().dspark.block_size;
  Figures logit_figures;
  Figures confidence_figures;
  for (const int length : kOracleLengths) {
    const auto core = oracle.model.core({.depth = block});
    std::vector<float> logits;
    std::vector<float> confidences;
    gather_draft_logits(*core, logits);
    core->executor().model().set_observer([&](const Observation& seen) {
      for (int row = 0; seen.operation == "confidence" && row < block; ++row) {
        confidences.push_back(*row_of<float>(seen, row));
      }
    });
    const Recorded sequence =
        oracle.model.submit(*core, oracle.prompt(length), greedy_sampling(32));
    while (!core->idle() && sequence->reply.empty()) core->step();

    const auto first = sequence->tokens.begin() + length;
    EXPECT_EQ(Tokens(first, first + 1 + block), oracle.integers(length, "dspark_tokens"));
    logit_figures.add(oracle.floats(length, "dspark_logits"), logits,
                      oracle.model.config().vocab_size);
    confidence_figures.add(oracle.floats(length, "dspark_confidence"), confidences);
  }
  fmt::print("DSpark in f32-plain: logits within {:.2g}, confidences within {:.2g}\n",
             logit_figures.max(), confidence_figures.max());
  EXPECT_LE(logit_figures.max(), kExactTolerance);
  EXPECT_LE(confidence_figures.max(), kExactTolerance);
}

}  // namespace lockstep::testing
