#include "checkpoint/checkpoint.h"

#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

TEST(Checkpoint, GivesMatricesInValuesWhateverTheirType) {
  const TinyFolder tiny;
  const std::unique_ptr<const Checkpoint> checkpoint = open_checkpoint(tiny.path());
  const StoredMatrix fp4 = checkpoint->expert("layers.0.", 15).down;
  EXPECT_EQ(fp4.format, WeightFormat::kFp4);
  EXPECT_EQ(fp4.values.row_bytes, 64);
  EXPECT_EQ(fp4.cols, 128);
  EXPECT_EQ(fp4.scales.value().values.name, "layers.0.ffn.experts.15.w2.scale");
  const StoredMatrix fp8 = checkpoint->matrix("layers.0.attn.wq_b");
  EXPECT_EQ(fp8.format, WeightFormat::kFp8);
  EXPECT_EQ(fp8.rows, 2048);
  EXPECT_EQ(fp8.scales.value().tile.rows, 128);
  EXPECT_EQ(fp8.scales.value().values.row_bytes, 1);
  const StoredMatrix f32 = checkpoint->matrix("layers.0.hc_attn_fn");
  EXPECT_EQ(f32.cols, 512);
  EXPECT_FALSE(f32.scales);
  EXPECT_EQ(checkpoint->table("embed.weight").whole().bytes, 512 * 128 * 2);
  EXPECT_EQ(checkpoint->floats("layers.1.attn.compressor.ape").count, 4 * 512);
  EXPECT_EQ(checkpoint->floats("norm.weight").count, 128);
  EXPECT_EQ(checkpoint->expert_count("mtp.0."), 16);
  EXPECT_CONTAINS(error_of([&] { checkpoint->matrix("norm"); }), "norm.weight is not a matrix");
  EXPECT_CONTAINS(error_of([&] { checkpoint->matrix("layers.0.ffn.gate.tid2eid"); }),
                  "has type I64, which holds no weights");
}

TEST(Checkpoint, GivesItsTextsEvenWithoutWeights) {
  const TinyFolder tiny;
  write_file(tiny.path() / "tokenizer.json", "{}");
  write_file(tiny.path() / "prompt_strings.json", "strings");
  const std::unique_ptr<const Checkpoint> checkpoint = open_checkpoint(tiny.path());
  fs::remove(tiny.shard_of_layer_0());
  for (const ModelTexts& texts : {checkpoint->read_texts(), read_model_texts(tiny.path())}) {
    EXPECT_EQ(texts.tokenizer.contents, "{}");
    EXPECT_EQ(texts.others("prompt_strings.json").contents, "strings");
    EXPECT_FALSE(texts.others("encoding/encoding_dsv4.py").found);
  }
  EXPECT_TRUE(checkpoint->has_tokenizer());
  fs::remove(tiny.path() / "tokenizer.json");
  EXPECT_FALSE(checkpoint->has_tokenizer());
  EXPECT_CONTAINS(error_of([&] { checkpoint->read_texts(); }), "tokenizer.json is missing");
}

TEST(Checkpoint, NamesWhatStandsInAShardsPlace) {
  const TinyFolder tiny;
  const fs::path shard = tiny.shard_of_layer_0();
  const std::string whole = read_file(shard);
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {whole.substr(0, whole.size() - 1), " is truncated"},
           {"", " is empty"},
           {std::string(4096, '\0'), " starts with zeros"},
           {"version https://git-lfs.github.com/spec/v1\nsize 5\n", " is a Git LFS pointer"},
           {"/annex/objects/SHA256E-s5--ab.safetensors\n", " is a git-annex pointer"},
           {"\n<!DOCTYPE html><html>Sign in</html>", " is an HTML page"},
           {std::string("GGUF\3\0\0\0", 8), " holds GGUF weights"},
           {"Entry not found", " is not a safetensors file"},
       }) {
    write_file(shard, contents);
    EXPECT_CONTAINS(tiny.error(), shard.string() + cause);
  }
  fs::remove(shard);
  EXPECT_CONTAINS(tiny.error(), shard.string() + " is missing");
  fs::create_symlink("../../blobs/abc", shard);
  EXPECT_CONTAINS(tiny.error(), shard.string() + " is a dangling link to ../../blobs/abc");
}

TEST(Checkpoint, AShardThatShrinksLaterIsAnError) {
  const TinyFolder tiny;
  const SafetensorsCheckpoint checkpoint(tiny.path());
  fs::resize_file(tiny.shard_of_layer_0(), 100);
  EXPECT_CONTAINS(error_of([&] { checkpoint.read_hash_routes(0); }),
                  tiny.shard_of_layer_0().string());
}

TEST(Checkpoint, NamesABadConfigOrIndexFile) {
  const TinyFolder tiny;
  write_file(tiny.path() / kIndexFile, "{}");
  EXPECT_CONTAINS(tiny.error(), "index.json has no weight_map");
  write_file(tiny.path() / kIndexFile, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_CONTAINS(tiny.error(), "index.json is a Git LFS pointer");
  fs::remove(tiny.path() / kIndexFile);
  EXPECT_CONTAINS(tiny.error(), "index.json is missing");
  for (const auto& entry : fs::directory_iterator(tiny.path())) {
    if (entry.path().extension() == ".safetensors") fs::remove(entry);
  }
  EXPECT_CONTAINS(tiny.error(), "holds no weights");
  fs::remove(tiny.path() / "config.json");
  EXPECT_CONTAINS(tiny.error(), "config.json is missing");
}

TEST(Checkpoint, IndexAndHeadersMustAgree) {
  const auto error_with = [](const char* tensor, const Json& shard) {
    const TinyFolder tiny;
    tiny.edit_json(kIndexFile, [&](Json& index) {
      index["weight_map"].merge_patch({{tensor, shard}});
    });
    return tiny.error();
  };
  const Json first = "model-00001-of-00007.safetensors";
  EXPECT_CONTAINS(error_with("norm.weight", nullptr),
                  "holds norm.weight, which the index does not");
  EXPECT_CONTAINS(error_with("norm.weight", first), "holds norm.weight, which the index does not");
  EXPECT_CONTAINS(error_with("extra", first), "00007.safetensors does not hold extra");
  EXPECT_CONTAINS(error_with("norm.weight", "../other.safetensors"), "no plain file name");
  EXPECT_CONTAINS(error_with("norm.weight", 6), "no plain file name");
}

TEST(Checkpoint, ASingleShardNeedsNoIndex) {
  const TinyFolder tiny;
  tiny.rewrite_tensors([](TensorMap&) {});
  EXPECT_EQ(tiny.error(), "no error");
  fs::rename(tiny.path() / "model.safetensors", tiny.path() / "model-00001-of-00001.safetensors");
  EXPECT_EQ(tiny.error(), "no error");
  fs::rename(tiny.path() / "model-00001-of-00001.safetensors", tiny.shard_of_layer_0());
  EXPECT_CONTAINS(tiny.error(), "index.json is missing");
}

TEST(Checkpoint, AConfigThatDisagreesWithTheTensorsIsRefused) {
  for (const auto& [patch, named] : std::vector<std::pair<std::string, std::string>>{
           {R"({"hidden_size": 256})",
            "embed.weight has shape [512, 128], but config.json implies [512, 256]"},
           {R"({"n_routed_experts": 8})", "layers.0.ffn.gate.weight has shape [16, 128]"},
           {R"({"num_experts_per_tok": 2})", "tid2eid has shape [512, 4]"},
           {R"({"num_hash_layers": 2})", "no shard holds tensor layers.1.ffn.gate.tid2eid"},
           {R"({"num_hidden_layers": 3, "compress_ratios": [0, 4, 128]})", "tensor layers.3."},
           {R"({"num_hidden_layers": 5})", "no shard holds tensor layers.4."},
           {R"({"compress_ratios": [0, 4, 0, 4]})", "layers.2.attn.compressor.ape has no place"},
           {R"({"compress_ratios": [0, 4, 4, 4]})",
            "layers.2.attn.compressor.wkv.weight has shape"},
           {R"({"num_nextn_predict_layers": 0})", "drafter blocks: 0"},
       }) {
    const TinyFolder tiny;
    tiny.patch_config(patch);
    EXPECT_CONTAINS(tiny.error(), named);
  }
}

TEST(Checkpoint, UnsupportedTypesAndScalesAreRefused) {
  const auto error_with = [](const std::string& name, DType type,
                             const std::vector<int64_t>& shape) {
    const TinyFolder tiny;
    tiny.set_tensor(name, type, shape);
    return tiny.error();
  };
  const std::string expert = "layers.0.ffn.experts.0.w1";
  EXPECT_CONTAINS(error_with("embed.weight", DType::kE4m3, {512, 128}),
                  "embed.weight has type F8_E4M3");
  EXPECT_CONTAINS(error_with("layers.0.ffn.gate.tid2eid", DType::kF32, {512, 4}),
                  "must be I64 or I32");
  EXPECT_CONTAINS(error_with("layers.0.attn.wq_a.scale", DType::kE8m0, {4, 4}), "128 x 128 tile");
  EXPECT_CONTAINS(error_with(expert + ".scale", DType::kF32, {128, 4}), "must be F8_E8M0");
  EXPECT_CONTAINS(error_with(expert + ".scale", DType::kE8m0, {128, 8}), "per 32 columns");
  EXPECT_CONTAINS(error_with("head.weight", DType::kE4m3, {512, 128}), "holds tensor head.scale");
  EXPECT_CONTAINS(error_with(expert + ".weight", DType::kBf16, {128, 128}), "w1.scale scales no");
  EXPECT_CONTAINS(error_with("layers.0.ffn.experts.16.w1.weight", DType::kI8, {128, 64}),
                  "experts.16.w1.weight has no place");
  EXPECT_CONTAINS(error_with("model.embed_tokens.weight", DType::kBf16, {512, 128}),
                  "transformers' naming");
  EXPECT_CONTAINS(error_with("layers.0.ffn.experts.0.w1.weight_scale_2", DType::kF32, {1}),
                  "NVFP4 copy, which is not supported. Get the official files with `hf download");
  EXPECT_CONTAINS(error_with("model.layers.0.self_attn.q_a_proj.qweight", DType::kI32, {4, 4}),
                  "AWQ or GPTQ");
  EXPECT_CONTAINS(error_with("lm_head.biases", DType::kBf16, {512, 2}), "MLX");
}

TEST(Checkpoint, EachTensorMayHaveItsOwnType) {
  const TinyFolder tiny;
  tiny.set_tensor("embed.weight", DType::kF32, {512, 128});
  tiny.set_tensor("layers.0.ffn.gate.tid2eid", DType::kI32, {512, 4});
  tiny.set_tensor("layers.1.attn.compressor.ape", DType::kBf16, {4, 512});
  tiny.set_tensor("layers.0.attn.wq_a.weight", DType::kBf16, {128, 128});
  tiny.remove_tensors("layers.0.attn.wq_a.scale");
  tiny.set_tensor("head.weight", DType::kI8, {512, 64});
  tiny.set_tensor("head.scale", DType::kE8m0, {512, 4});
  tiny.set_tensor("hc_head_fn", DType::kE4m3, {4, 512});
  tiny.set_tensor("hc_head_fn.scale", DType::kF32, {1, 4});
  const SafetensorsCheckpoint checkpoint(tiny.path());
  EXPECT_EQ(checkpoint.matrix("head").cols, 128);
  EXPECT_EQ(checkpoint.matrix("hc_head_fn").scales.value().format, ScaleFormat::kF32);
  // All zeros, so every row repeats an expert.
  EXPECT_EQ(checkpoint.read_hash_routes(0), std::vector<int32_t>(512 * 4));
}

TEST(Checkpoint, IgnoresAVisionTower) {
  const TinyFolder tiny;
  tiny.set_tensor("vision.blocks.0.weight", DType::kBf16, {8, 8});
  tiny.set_tensor("layers.1.ffn.gate.bias_vl", DType::kF32, {16});
  EXPECT_FALSE(SafetensorsCheckpoint(tiny.path()).tensors().contains("vision.blocks.0.weight"));
}

TEST(Checkpoint, TheDrafterIsWholeOrAbsent) {
  const TinyFolder tiny(tiny_with_dspark(3));
  tiny.remove_tensors("mtp.2.");
  EXPECT_CONTAINS(tiny.error(), "no shard holds tensor mtp.1.");
  tiny.remove_tensors("mtp.");
  const SafetensorsCheckpoint checkpoint(tiny.path());
  EXPECT_EQ(checkpoint.config().drafter, DrafterKind::kNone);
  EXPECT_EQ(checkpoint.config().drafter_blocks, 0);
}

TEST(Checkpoint, CountsDsparkStagesThatTheConfigDoesNotList) {
  const TinyFolder tiny(tiny_with_dspark(2));
  tiny.patch_config(R"({"compress_ratios": [0, 4, 128, 4]})");
  EXPECT_EQ(SafetensorsCheckpoint(tiny.path()).config(), tiny_with_dspark(2));
}

TEST(Checkpoint, NamesAnExpertIdOutOfRange) {
  const TinyFolder tiny;
  const SafetensorsCheckpoint checkpoint(tiny.path());
  const uint64_t at = checkpoint.tensor("layers.0.ffn.gate.tid2eid").offset + (37 * 4 + 3) * 8;
  std::string shard = read_file(tiny.shard_of_layer_0());
  for (const int64_t id : {int64_t{16}, int64_t{-1}, int64_t{1} << 32}) {
    shard.replace(at, 8, reinterpret_cast<const char*>(&id), 8);
    write_file(tiny.shard_of_layer_0(), shard);
    EXPECT_CONTAINS(error_of([&] { SafetensorsCheckpoint(tiny.path()).read_hash_routes(0); }),
                    "layers.0.ffn.gate.tid2eid sends token 37 to expert " + std::to_string(id));
  }
}

}  // namespace
}  // namespace lockstep::testing
