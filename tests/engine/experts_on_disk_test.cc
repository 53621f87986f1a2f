// What is read, and when, if the experts do not all fit in memory.

#include "base/file.h"
#include "engine/harness.h"
#include "support/forwarding_backend.h"

namespace lockstep::testing {
namespace {

// Counts the reads that begin only once their layer has been routed.
class LateReads final : public ForwardingBackend {
 public:
  LateReads(Backend& inner, const ExpertStore& store, bool guessing, uint64_t& count)
      : ForwardingBackend(inner), store_(store), guessing_(guessing), count_(count) {}

  void expect_experts(const Batch& batch, Buffer streams, const HcWeights& reader, Buffer carried,
                      const Gate& gate) override {
    if (guessing_) ForwardingBackend::expect_experts(batch, streams, reader, carried, gate);
  }
  Routes route(const Batch& batch, Activations x, const Gate& gate) override {
    const uint64_t before = store_.disk_reads();
    const Routes routes = ForwardingBackend::route(batch, x, gate);
    count_ += store_.disk_reads() - before;
    return routes;
  }

 private:
  const ExpertStore& store_;
  bool guessing_;
  uint64_t& count_;
};

class ExpertsOnDisk : public ::testing::TestWithParam<Config> {
 protected:
  static Config with_many_experts(Config config) {
    config.experts = 32;
    config.expert_width = 32;
    return config;
  }

  const Synthetic files_{with_many_experts(GetParam())};
  Options options_ = with_experts_on_disk(files_.folder(), small_options());
};

// A blind guess at 3 of 32 experts would spare a tenth of the late reads.
TEST_P(ExpertsOnDisk, SlowTheGuessStartsMostReadsEarlyAndChangesNoToken) {
  TestModel resident(files_.folder());
  const Recorded expected = resident.run(*resident.core(), {7}, hot_sampling(30, 1));
  std::array<uint64_t, 2> late{};
  for (const bool guessing : {false, true}) {
    TestModel model(files_.folder(), options_);
    const auto core = model.core({.wrap_backend = [&](Backend& inner) {
      return std::make_unique<LateReads>(inner, model.loaded.experts(), guessing, late[guessing]);
    }});
    EXPECT_EQ(model.run(*core, {7}, hot_sampling(30, 1))->reply, expected->reply);
  }
  EXPECT_LT(2 * late[1], late[0]);
}

TEST_P(ExpertsOnDisk, AStepReadsNoExpertTwice) {
  TestModel model(files_.folder(), options_);
  model.run(*model.core({.rows = 100}), random_tokens(100, 1), greedy_sampling(1));
  const ExpertStore& store = model.loaded.experts();
  EXPECT_GT(store.disk_reads(), store.slots());
  EXPECT_LE(store.disk_reads(), store.first_id(model.config().layers));
}

TEST_P(ExpertsOnDisk, SlowTheHotOnesAreInMemoryAfterARestart) {
  const TempDir folder;
  options_.cache_dir = folder.path();
  options_.memory = small_options().memory;
  options_ = with_experts_on_disk(files_.folder(), options_);
  struct Run {
    std::vector<Token> reply;
    uint64_t used_bytes;
  };
  const auto start_and_run = [&] {
    TestModel model(files_.folder(), options_);
    EXPECT_FALSE(model.loaded.experts().all_in_memory());
    const auto core = model.core({.cache_dir = folder.path()});
    return Run{model.run(*core, {7}, greedy_sampling(2))->reply,
               model.loaded.experts().used_disk_bytes()};
  };
  const Run cold = start_and_run();
  const Run warm = start_and_run();
  EXPECT_GT(cold.used_bytes, 0);
  EXPECT_EQ(warm.used_bytes, 0);
  EXPECT_EQ(warm.reply, cold.reply);

  const std::filesystem::path file = *std::filesystem::directory_iterator(folder.path());
  const std::string whole = read_file(file);
  for (const std::string& damaged : {std::string(), whole.substr(0, 41), "x" + whole}) {
    write_file(file, damaged);
    EXPECT_EQ(start_and_run().used_bytes, cold.used_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(, ExpertsOnDisk,
                         ::testing::Values(ragged_config(DrafterKind::kMtp), ragged_v41_config()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::testing
