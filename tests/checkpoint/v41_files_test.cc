#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

TEST(V41Files, TheOracleOpensWithOfficialNames) {
  SKIP_WITHOUT_SHARED();
  const std::unique_ptr<const Checkpoint> checkpoint =
      open_checkpoint(shared_path("oracle/tiny-v41"));
  const Config& config = checkpoint->config();
  EXPECT_EQ(config.architecture, Architecture::kV41);
  EXPECT_EQ(config.norm_eps, 1e-20F);
  EXPECT_EQ(config.compress_ratios, (std::vector{0, 2, 2, 2, 1, 1, 1, 1, 1}));
  EXPECT_EQ(config.sharing, (SharingConfig{{1, 2, 4}, {1, 2, 4, 6, 7}, 4, 6, 8}));
  EXPECT_EQ(config.engram, (EngramConfig{{1, 3}, {660, 864}, 4, 2, 64, 100, 326, 2}));
  EXPECT_EQ(config.dspark, (DsparkConfig{5, 511, 64, {6, 7, 8}, 4, 2}));
  EXPECT_EQ(config.drafter_blocks, 3);

  const StoredMatrix table = checkpoint->table("layers.3.engram.embed.weight");
  EXPECT_EQ(table.format, WeightFormat::kFp8);
  EXPECT_EQ(table.rows, 864);
  EXPECT_EQ(table.scales.value().tile.rows, 1);
  EXPECT_EQ(table.scales.value().values.row_bytes, 2);
  const StoredMatrix wkv = checkpoint->matrix("layers.1.engram.wkv");
  EXPECT_EQ(wkv.scales.value().tile.rows, 32);
  EXPECT_EQ(wkv.scales.value().tile.cols, 32);
  EXPECT_EQ(checkpoint->floats("layers.1.engram.q_weight").count, 4 * 128);
  EXPECT_EQ(checkpoint->matrix("layers.1.attn.indexer.wk").cols, 256);
  EXPECT_EQ(checkpoint->table("mtp.2.markov_head.embed.weight").cols, 64);
  EXPECT_EQ(checkpoint->matrix("mtp.2.markov_head.head").rows, 512);
  EXPECT_EQ(checkpoint->expert_count("layers.8."), 6);
  EXPECT_EQ(checkpoint->expert_count("mtp.0."), 4);
}

}  // namespace
}  // namespace lockstep::testing
