// Against the outputs of DeepSeek's reference code, at the levels of the oracle's README.

#include "engine/oracle.h"

namespace lockstep::testing {
namespace {

// 750 tokens reach far beyond the window, where a wrong rotary base or a missing YaRN shows.
TEST(Oracle, SlowFlashMatchesInF32Plain) {
  SKIP_WITHOUT_SHARED();
  EXPECT_LE(trunk_figures("tiny-flash", Precision::kF32Plain).max(), kExactTolerance);
}

TEST(Oracle, SlowFlashIsCloseInF32) {
  SKIP_WITHOUT_SHARED();
  Figures figures = trunk_figures("tiny-flash", Precision::kF32);
  EXPECT_LE(figures.median(), 0.02);
  EXPECT_GE(figures.top1(), 97);
}

TEST(Oracle, FlashIsCloseInInt8) {
  SKIP_WITHOUT_SHARED();
  Figures figures = trunk_figures("tiny-flash", Precision::kInt8);
  EXPECT_LE(figures.kl(), 0.02);
  EXPECT_LE(figures.median(), 0.2);
  EXPECT_GE(figures.top1(), 93);
}

// The other precisions' thresholds were not measured on this model, so its figures are only
// printed.
TEST(Oracle, SlowDsparkMatchesInF32Plain) {
  SKIP_WITHOUT_SHARED();
  EXPECT_LE(trunk_figures("tiny-dspark", Precision::kF32Plain).max(), kExactTolerance);
  trunk_figures("tiny-dspark", Precision::kF32);
  trunk_figures("tiny-dspark", Precision::kInt8);
}

TEST(Oracle, EveryLayerMatches) {
  SKIP_WITHOUT_SHARED();
  for (const char* name : {"tiny-flash", "tiny-dspark"}) {
    const Config config = read_config(shared_path("oracle") / name / "config.json");
    EXPECT_EQ(check_layers(name),
              5 * config.layers + std::ranges::count(config.compress_ratios, kShortRatio));
  }
}

// Makes a sequence sample given tokens, one a step.
class Dictation final : public TokenFilter {
 public:
  Dictation(Tokens tokens, int vocab_size)
      : tokens_(std::move(tokens)), mask_(ceil_div(vocab_size, 32)) {}

  void accept(int32_t /*token*/) override { ++next_; }
  int count_allowed(std::span<const int32_t> /*drafts*/) const override { return 0; }
  const uint32_t* mask_after(std::span<const int32_t> /*drafts*/) override {
    const int32_t token = tokens_.at(next_);
    std::ranges::fill(mask_, 0);
    mask_[token / 32] = 1U << token % 32;
    return mask_.data();
  }

 private:
  Tokens tokens_;
  std::vector<uint32_t> mask_;
  size_t next_ = 0;
};

Figures mtp_figures(Precision precision, const char* model = "tiny-flash") {
  Oracle oracle({"tiny-flash", model}, precision);
  const int vocab_size = oracle.model.config().vocab_size;
  Figures figures;
  for (const int length : kOracleLengths) {
    const Tokens tokens = oracle.prompt(length);
    const auto rest = tokens.end() - std::min(length - 1, 130);
    const Recorded sequence = oracle.model.sequence({tokens.begin(), rest}, greedy_sampling(200));
    sequence->filter = std::make_unique<Dictation>(Tokens(rest, tokens.end()), vocab_size);
    const auto core = oracle.model.core({.depth = 1});
    std::vector<float> logits;
    gather_draft_logits(*core, logits);
    core->add(sequence);
    while (!core->idle() && sequence->length < length) core->step();
    figures.add(oracle.floats(length, "mtp_logits"), logits, vocab_size);
  }
  figures.print(fmt::format("MTP in {}", name_of(precision)));
  return figures;
}

TEST(Oracle, SlowMtpLogitsMatch) {
  SKIP_WITHOUT_SHARED();
  EXPECT_LE(mtp_figures(Precision::kF32Plain).max(), kExactTolerance);
  Figures rounded = mtp_figures(Precision::kF32);
  EXPECT_LE(rounded.median(), 0.02);
  EXPECT_GE(rounded.top1(), 97);
}

TEST(Oracle, DsparkDraftsMatch) {
  SKIP_WITHOUT_SHARED();
  check_dspark_drafts("tiny-dspark");
}

// In these, each model finds its own among the three drafters in the folder.
TEST(Oracle, SlowV4GgufAndItsDrafterMatch) {
  SKIP_WITHOUT_SHARED();
  const char* const file = "gguf/tiny-flash-lossless.gguf";
  EXPECT_LE(trunk_figures({"tiny-flash", file}, Precision::kF32Plain).max(), kExactTolerance);
  EXPECT_LE(mtp_figures(Precision::kF32Plain, file).max(), kExactTolerance);
}

TEST(Oracle, SlowV41GgufAndItsDrafterMatch) {
  SKIP_WITHOUT_SHARED();
  const OracleFiles files = {"tiny-v41", "gguf/tiny-v41-lossless.gguf"};
  EXPECT_LE(trunk_figures(files, Precision::kF32Plain).max(), kExactTolerance);
  check_dspark_drafts(files);
}

TEST(Oracle, SlowSplitGgufOfEveryTypeMatches) {
  SKIP_WITHOUT_SHARED();
  Oracle oracle({"gguf", "gguf/tiny-flash-mixed-00002-of-00003.gguf"}, Precision::kF32Plain);
  const auto core = oracle.model.core();
  Figures figures;
  for (const int length : kOracleLengths) {
    figures.add(oracle.floats(length, "logits"), oracle.model.logits(*core, oracle.prompt(length)),
                oracle.model.config().vocab_size);
  }
  figures.print("the mixed set in f32-plain");
  EXPECT_LE(figures.max(), kExactTolerance);
}

// Q8_0 rounds this one's weights, so it has no expected logits.
TEST(Oracle, GgufOf0731HasTheOfficialConfig) {
  SKIP_WITHOUT_SHARED();
  EXPECT_EQ(open_checkpoint(shared_path("oracle/gguf/tiny-0731.gguf"))->config(),
            open_checkpoint(shared_path("oracle/tiny-dspark"))->config());
}

}  // namespace
}  // namespace lockstep::testing
