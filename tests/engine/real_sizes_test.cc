// V4.1 against a plain computation, at the sizes and magnitudes that no oracle has.

#include <fstream>

#include "engine/oracle.h"
#include "engine/plain_v41.h"

namespace lockstep::testing {
namespace {

std::vector<float> plain_logits(TestModel& model, const Tokens& tokens) {
  plain::V41 plain(model.loaded.checkpoint.path(), model.loaded.weights().model->engram_hash,
                   tokens);
  std::vector<float> all;
  for (int position = 0; position < std::ssize(tokens); ++position)
    std::ranges::copy(plain.logits(position), std::back_inserter(all));
  return all;
}

Figures figures_against(const std::vector<float>& expected, TestModel& model,
                        const Tokens& tokens) {
  Figures figures;
  figures.add(expected, model.logits(*model.core(), tokens), model.config().vocab_size);
  figures.print(std::string(name_of(model.loaded.options.precision)));
  return figures;
}

// Calls edit(bytes) on each tensor whose name ends so.
void edit_tensors(const std::filesystem::path& folder, std::string_view ending,
                  const std::function<void(std::span<uint8_t>)>& edit) {
  int edited = 0;
  for (const auto& [name, tensor] : read_shards(folder)) {
    if (!name.ends_with(ending)) continue;
    std::fstream file(tensor.file->path(), std::ios::in | std::ios::out | std::ios::binary);
    std::vector<uint8_t> bytes(tensor.bytes);
    file.seekg(tensor.offset).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
    edit(bytes);
    file.seekp(tensor.offset).write(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    ++edited;
  }
  ASSERT_GT(edited, 0) << ending;
}

TEST(PlainV41, SlowAgreesWithTheReference) {
  SKIP_WITHOUT_SHARED();
  Oracle oracle("tiny-v41", Precision::kF32Plain);
  Figures figures;
  figures.add(oracle.floats(131, "logits"), plain_logits(oracle.model, oracle.prompt(131)));
  EXPECT_LE(figures.max(), 1e-4);
}

TEST(PlainV41, AgreesWithTheEngineOnOddLayouts) {
  std::array configs = {ragged_v41_config(), ragged_v41_config(), ragged_v41_config()};
  configs[1].experts_per_token = configs[1].dspark.experts_per_token = 1;
  configs[1].sharing.candidate_block_size = 1;
  configs[1].sharing.candidate_blocks = configs[1].index_topk;
  configs[2].compress_ratios = {0, 0, 2, 2, 0, 2};
  configs[2].sharing = {.source_layers = {2}, .indexer_layers = {2, 5}};
  configs[2].engram = {};
  for (const Config& config : configs) {
    const Synthetic files(config);
    TestModel model(files.folder(), small_options(Precision::kF32Plain));
    const Tokens tokens = random_tokens(42, 1);
    EXPECT_LE(figures_against(plain_logits(model, tokens), model, tokens).max(), kExactTolerance);
  }
}

TEST(RealSizes, SlowV41sWidths) {
  Config config = synth_preset("slice-v41");
  config.vocab_size = 512;
  config.layers = 2;
  config.compress_ratios = {2, 1};
  config.sharing = {.source_layers = {0, 1}, .indexer_layers = {0, 1}};
  config.index_topk = 3;
  config.heads = config.output_groups = 2;
  // With so few experts, one that a rounding swaps for another would drown all other differences.
  config.experts = config.experts_per_token = 2;
  config.engram.vocab_size = 100;
  config.drafter = DrafterKind::kNone;
  config.drafter_blocks = 0;
  config.dspark = {};
  const Synthetic files(config);
  const Tokens tokens = random_tokens(4, 1);
  TestModel exact(files.folder(), small_options(Precision::kF32Plain));
  const std::vector<float> expected = plain_logits(exact, tokens);
  EXPECT_LE(figures_against(expected, exact, tokens).max(), kExactTolerance);
  TestModel fast(files.folder());
  Figures rounded = figures_against(expected, fast, tokens);
  EXPECT_LE(rounded.kl(), 0.008);
  EXPECT_LE(rounded.median(), 0.13);
}

// Trained models have a few channels thousands of times larger than the rest, and with an eps of
// 1e-20 a norm's input may be far smaller than any half-precision number.
TEST(RealSizes, V41sMagnitudes) {
  const Config config = ragged_v41_config();
  const Synthetic files(config);
  edit_tensors(files.folder(), "attn.wo_b.scale",
               [](std::span<uint8_t> exponents) { exponents[0] += 12; });
  for (const char* ending : {"attn.wq_a.scale", "attn.wkv.scale", "engram.embed.scale"}) {
    edit_tensors(files.folder(), ending, [](std::span<uint8_t> exponents) {
      for (uint8_t& exponent : exponents) exponent -= 28;
    });
  }
  TestModel model(files.folder(), small_options(Precision::kF32Plain));
  const Tokens tokens = random_tokens(20, 1);
  EXPECT_LE(figures_against(plain_logits(model, tokens), model, tokens).max(), kExactTolerance);
}

TEST(RealSizes, SlowV41Chooses512OfMoreEntriesThanItsCandidatesHold) {
  constexpr int kLength = 20003;
  Config config = ragged_v41_config();
  config.hidden_size = 32;
  config.layers = 2;
  config.compress_ratios = {1, 1};
  config.window = 2;
  config.index_heads = 32;
  config.index_topk = 512;
  config.sharing = {{0}, {0, 1}, 0, 2048, 8};
  config.engram = {};
  config.dspark.target_layers = {1};
  const Synthetic files(config);
  Options options = small_options(Precision::kF32Plain);
  options.max_model_len = kLength + 1;
  TestModel model(files.folder(), options);
  const auto core = model.core({.rows = 1000, .threads = 2});
  std::map<std::pair<std::string_view, int>, std::vector<int>> choices;
  std::vector<float> logits;
  core->executor().set_tracer([&](const RowTrace& row) {
    if (row.tokens.size() != kLength) return;
    const auto* numbers = reinterpret_cast<const int*>(row.bytes.data());
    const auto* floats = reinterpret_cast<const float*>(row.bytes.data());
    if (row.operation == "logits") logits.assign(floats, floats + row.bytes.size() / sizeof(float));
    if (row.operation == "indexer" || row.operation == "candidates")
      choices[{row.operation, row.layer}].assign(numbers, numbers + row.bytes.size() / sizeof(int));
  });
  const Tokens tokens = random_tokens(kLength, 1);
  model.run(*core, tokens, greedy_sampling(1));

  plain::V41 plain(files.folder(), model.loaded.weights().model->engram_hash, tokens);
  EXPECT_EQ((choices[{"indexer", 0}]), plain.input(1, kLength - 1).chosen);
  EXPECT_EQ((choices[{"candidates", 0}]), plain.input(1, kLength - 1).candidates);
  EXPECT_EQ((choices[{"indexer", 1}]), plain.input(2, kLength - 1).chosen);
  Figures figures;
  figures.add(plain.logits(kLength - 1), logits);
  EXPECT_LE(figures.max(), kExactTolerance);
}

}  // namespace
}  // namespace lockstep::testing
