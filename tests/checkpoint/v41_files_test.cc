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

TEST(V41Files, ATruncatedTableIsNamed) {
  const TinyFolder tiny(synth_preset("tiny-v41"), {.written_experts = 0});
  const SafetensorsCheckpoint whole(tiny.path());
  const Tensor& table = whole.tensor("layers.2.engram.embed.weight");
  fs::resize_file(table.file->path(), table.offset + table.bytes / 2);
  EXPECT_CONTAINS(tiny.error(), table.file->path().string() + " is truncated");
  EXPECT_CONTAINS(tiny.error(), "Download it again");
}

TEST(V41Files, AShardOfAnotherModelIsNamed) {
  Config config = synth_preset("tiny-v41");
  const TinyFolder tiny(config, {.written_experts = 0});
  const auto error_with = [&](const fs::path& other, const std::string& name) {
    fs::rename(tiny.path() / name, tiny.path() / "kept");
    fs::copy_file(other, tiny.path() / name);
    std::string error = tiny.error();
    fs::rename(tiny.path() / "kept", tiny.path() / name);
    return error;
  };
  const std::string layer_0 = "model-00003-of-00015.safetensors";
  EXPECT_CONTAINS(error_with(TinyFolder().shard_of_layer_0(), layer_0),
                  layer_0 +
                      " holds layers.0.ffn.gate.tid2eid, which the index does not put there. "
                      "Download them all from one revision");

  config.engram.vocab_size = 500;
  const std::string table = "model-00015-of-00015.safetensors";
  const std::string error =
      error_with(TinyFolder(config, {.written_experts = 0}).path() / table, table);
  EXPECT_CONTAINS(error, table + ": tensor layers.2.engram.embed.weight has shape");
  EXPECT_CONTAINS(error, "the shards of one release");
}

TEST(V41Files, OtherTypesTilesAndPlacesAreRefused) {
  const Config config = synth_preset("tiny-v41");
  const int64_t rows = config.engram.table_rows[0];
  const auto error_with = [&](const std::string& name, DType type,
                              const std::vector<int64_t>& shape) {
    const TinyFolder tiny(config, {.written_experts = 0});
    tiny.set_tensor(name, type, shape);
    return tiny.error();
  };
  EXPECT_CONTAINS(error_with("layers.1.engram.embed.weight", DType::kBf16, {rows, 64}),
                  "must be F8_E4M3");
  EXPECT_CONTAINS(error_with("layers.1.engram.embed.scale", DType::kF32, {rows, 2}),
                  "must be F8_E8M0");
  EXPECT_CONTAINS(error_with("layers.1.engram.embed.scale", DType::kE8m0, {rows, 1}),
                  "per 32 columns");
  EXPECT_CONTAINS(error_with("layers.0.attn.wq_a.scale", DType::kE8m0, {1, 1}), "32 x 32 tile");
  EXPECT_CONTAINS(error_with("layers.3.attn.compressor.wgate.weight", DType::kBf16, {256, 128}),
                  "wgate.weight has no place");
}

TEST(V41Files, TheDrafterHasTheConfigsStagesOrNone) {
  const TinyFolder tiny(synth_preset("tiny-v41"), {.written_experts = 0});
  tiny.remove_tensors("mtp.2.");
  EXPECT_CONTAINS(tiny.error(), "no shard holds tensor mtp.2.");
  tiny.remove_tensors("mtp.");
  EXPECT_EQ(SafetensorsCheckpoint(tiny.path()).config().drafter, DrafterKind::kNone);
}

}  // namespace
}  // namespace lockstep::testing
