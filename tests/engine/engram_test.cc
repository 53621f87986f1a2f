// Where an engine keeps V4.1's Engram tables, and the files that it refuses.

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "engine/harness.h"

namespace lockstep::testing {
namespace {

TEST(EngramPlan, TheTablesComeIntoMemoryOnlyAfterAllTheExperts) {
  const Synthetic files(ragged_v41_config());
  Options options = small_options();
  options.kv_cache_memory = 16 << 20;
  const MemoryPlan roomy = LoadedModel(files.folder(), options).plan;
  EXPECT_TRUE(roomy.engram_in_memory());
  EXPECT_GE(roomy.engram_bytes, 2 * 9 * 5000 * 33);

  options.memory = roomy.total() - 1;
  TestModel model(files.folder(), options);
  const MemoryPlan& plan = model.loaded.plan;
  EXPECT_EQ(plan.expert_slots, plan.experts);
  EXPECT_EQ(plan.engram_bytes, roomy.engram_bytes / 100);
  EXPECT_LE(plan.total(), *options.memory);
  EXPECT_NE(plan.describe().find("stay on disk"), std::string::npos);

  TestModel whole(files.folder());
  const auto core = model.core();
  const Tokens prompt = random_tokens(20, 1);
  EXPECT_EQ(model.logits(*core, prompt), whole.logits(*whole.core(), prompt));
  const uint64_t reads = core->statistics().engram_reads_from_disk;
  EXPECT_GT(reads, 0);
  model.logits(*core, prompt);
  EXPECT_EQ(core->statistics().engram_reads_from_disk, reads);
}

TEST(EngramPlan, ACoreThatIsMadeBeforeLoadingUsesTheTablesInMemory) {
  const Synthetic files(ragged_v41_config());
  LoadedModel model(files.folder(), small_options());
  EngineCore core(model, RunConfig::planned(model));
  model.load();
  core.compute_logits(random_tokens(9, 1), [](int /*position*/, std::span<const float> /*row*/) {});
  EXPECT_GT(core.statistics().layer_rows, 0);
  EXPECT_EQ(core.statistics().engram_reads_from_disk, 0);
}

// Swapping two ids keeps the count of folded ones, and changes the logits of the same ids.
TEST(EngramFiles, AnotherTokenMapIsAnotherModelToTheDiskCache) {
  const Synthetic files(ragged_v41_config());
  const TempDir cache;
  const auto identity = [&] {
    return LoadedModel(files.folder(), small_options()).cache_identity(cache.path());
  };
  const Digest before = identity();
  Json tokenizer = read_json(files.folder() / "tokenizer.json");
  write_file(files.folder() / "tokenizer.json", tokenizer.dump(1));
  EXPECT_EQ(identity(), before);
  Json& ids = tokenizer["model"]["vocab"];
  std::swap(ids["a"], ids["b"]);
  write_file(files.folder() / "tokenizer.json", tokenizer.dump());
  EXPECT_NE(identity(), before);
}

std::string error_with_edited(const char* file, const std::function<void(Json&)>& edit) {
  const Synthetic files(ragged_v41_config());
  Json json = read_json(files.folder() / file);
  edit(json);
  write_file(files.folder() / file, json.dump());
  return error_of([&] { const LoadedModel model(files.folder(), small_options()); });
}

TEST(EngramFiles, ATokenizerThatFoldsToAnotherCountIsRefusedAtTheStart) {
  const std::string error = error_with_edited("config.json", [](Json& config) {
    Json& count = config["text_config"]["engram_compressed_vocab_size"];
    count = count.get<int>() + 1;
  });
  EXPECT_NE(error.find("tokenizer.json"), std::string::npos) << error;
  EXPECT_NE(error.find("engram_compressed_vocab_size"), std::string::npos) << error;
}

TEST(EngramFiles, ATokenizerWithFewerTokensIsRefusedAtTheStart) {
  Config smaller = ragged_v41_config();
  smaller.dspark.noise_token = --smaller.vocab_size - 1;
  const Synthetic other(smaller);
  const std::string error = error_with_edited("tokenizer.json", [&](Json& tokenizer) {
    tokenizer = read_json(other.folder() / "tokenizer.json");
  });
  EXPECT_NE(error.find("tokenizer.json has 330 tokens"), std::string::npos) << error;
}

}  // namespace
}  // namespace lockstep::testing
