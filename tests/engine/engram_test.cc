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

std::string error_with_edited(const char* file, const std::function<void(Json&)>& edit) {
  const Synthetic files(ragged_v41_config());
  Json json = read_json(files.folder() / file);
  edit(json);
  write_file(files.folder() / file, json.dump());
  return error_of([&] { const TestModel model(files.folder()); });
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
