#include "checkpoint/config.h"

#include "checkpoint/fixtures.h"
#include "diagnostics/synth/synth_config.h"

namespace lockstep::testing {
namespace {

Json tiny_config_json() { return Json::parse(synthetic_config_json(synth_preset("tiny"), {})); }

// `patch` is merged into tiny's config. A null removes a key.
Config patched_config(std::string_view patch) {
  Json json = tiny_config_json();
  json.merge_patch(Json::parse(patch));
  return parse_config(json.dump(), "config.json");
}

std::string patch_error(std::string_view patch) {
  return error_of([&] { patched_config(patch); });
}

Config official_config(const std::string& name) {
  return read_config(shared_path("data/configs/" + name + ".json"));
}

TEST(Config, OfficialFlashIsTheFlashPreset) {
  SKIP_WITHOUT_SHARED();
  EXPECT_EQ(official_config("V4-Flash"), synth_preset("flash"));
}

TEST(Config, DsparkHasThreeBlocksThoughTheConfigCountsOne) {
  SKIP_WITHOUT_SHARED();
  Config expected = synth_preset("flash");
  expected.drafter = DrafterKind::kDspark;
  expected.drafter_blocks = 3;
  expected.dspark = {5, 128799, 256, {40, 41, 42}, 256, 6};
  EXPECT_EQ(official_config("V4-Flash-0731"), expected);
}

TEST(Config, ProHasItsOwnShapes) {
  SKIP_WITHOUT_SHARED();
  for (const char* name : {"V4-Pro", "V4-Pro-0813"}) {
    const Config pro = official_config(name);
    EXPECT_EQ(pro.hidden_size, 7168);
    EXPECT_EQ(pro.heads, 128);
    EXPECT_EQ(pro.output_groups, 16);
    EXPECT_EQ(pro.index_topk, 1024);
    EXPECT_EQ(pro.experts, 384);
    EXPECT_EQ(pro.routed_scale, 2.5F);
    ASSERT_EQ(pro.compress_ratios.size(), 61U);
    EXPECT_EQ(pro.compress_ratios.front(), 128);
    EXPECT_EQ(pro.compress_ratios.back(), 4);
  }
  EXPECT_EQ(official_config("V4-Pro").drafter, DrafterKind::kMtp);
  EXPECT_EQ(official_config("V4-Pro-0813").dspark.markov_rank, 512);
}

TEST(Config, UnimplementedSettingsAreRefusedByName) {
  for (const auto& [patch, named] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "llama"})", R"(model_type is "llama")"},
           {R"({"hc_mult": 2})", "hc_mult is 2"},
           {R"({"qk_rope_head_dim": 32})", "qk_rope_head_dim is 32"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
           {R"({"index_head_dim": 64})", "index_head_dim is 64"},
           {R"({"compress_ratios": [0, 2, 2, 1, 0]})", "and not 2"},
           {R"({"compress_rates": {"compressed_sparse_attention": 8}})", "sparse_attention is 8"},
           {R"({"layer_types": ["full_attention"]})", "no layer of type full_attention"},
           {R"({"mlp_layer_types": ["moe", "hash_moe", "moe", "moe"]})", "mlp_layer_types"},
           {R"({"scoring_func": "sigmoid"})", R"(scoring_func is "sigmoid")"},
           {R"({"norm_topk_prob": false})", "norm_topk_prob is false"},
           {R"({"n_group": 8})", "n_group is 8"},
           {R"({"hidden_act": "gelu"})", "hidden_act"},
           {R"({"quantization_config": {"weight_block_size": [32, 32]}})", "size is [32,32]"},
           {R"({"quantization_config": {"quant_method": "awq"}})", R"(quant_method is "awq")"},
           {R"({"num_key_value_heads": 8})", "num_key_value_heads is 8"},
           {R"({"n_shared_experts": 2})", "n_shared_experts is 2"},
           {R"({"tie_word_embeddings": true})", "tie_word_embeddings is true"},
           {R"({"attention_bias": true})", "attention_bias is true"},
           {R"({"mlp_bias": true})", "mlp_bias is true"},
           {R"({"rope_scaling": {"type": "linear"}})", R"(rope_scaling.type is "linear")"},
           {R"({"rope_scaling": {"mscale": 0.7}})", "rope_scaling.mscale is 0.7"},
           {R"({"rope_scaling": {"attention_factor": 1.3}})", "attention_factor is 1.3"},
           {R"({"num_nextn_predict_layers": 2})", "num_nextn_predict_layers is 2"},
           {R"({"eos_token_id": [1, 2]})", "eos_token_id is [1,2]"},
           {R"({"hidden_size": 100})", "hidden_size is 100"},
           {R"({"head_dim": 64})", "head_dim is 64"},
       }) {
    EXPECT_CONTAINS(patch_error(patch), named);
    EXPECT_CONTAINS(patch_error(patch), "not supported");
  }
}

TEST(Config, ValuesThatContradictEachOtherAreRefused) {
  EXPECT_CONTAINS(patch_error(R"({"o_groups": 3})"), "a divisor of num_attention_heads, 8");
  EXPECT_CONTAINS(patch_error(R"({"num_experts_per_tok": 17})"), "from 1 to 16");
  EXPECT_CONTAINS(patch_error(R"({"eos_token_id": 512})"), "from 0 to 511");
  EXPECT_CONTAINS(patch_error(R"({"num_hidden_layers": 6})"), "compress_ratios");
  EXPECT_CONTAINS(patch_error(R"({"num_hidden_layers": 3})"), "compress_ratios");
  EXPECT_CONTAINS(patch_error(R"({"hidden_size": null})"), "config.json: hidden_size is missing");
  EXPECT_CONTAINS(patch_error(R"({"rope_scaling": {"type": null}})"), "rope_type is missing");
}

TEST(Config, EveryNumberIsRangeCheckedAndTyped) {
  Json sound = Json::parse(synthetic_config_json(tiny_with_dspark(3), {}));
  sound.erase(std::string(kSynthKey));
  const Json flat = sound.flatten();
  for (const auto& item : flat.items()) {
    if (!item.value().is_number()) continue;
    for (const char* bad : {"-1", "1e300", "18446744073709551615", "\"7\"", "[[]]", "true"}) {
      if (item.key() == "/num_nextn_predict_layers") continue;  // means nothing beside DSpark
      Json json = sound;
      json[Json::json_pointer(item.key())] = Json::parse(bad);
      const std::string top_key = item.key().substr(1, item.key().find('/', 1) - 1);
      EXPECT_CONTAINS(error_of([&] { parse_config(json.dump(), "config.json"); }), top_key) << bad;
    }
  }
}

TEST(Config, CountsAreFree) {
  const Config config = patched_config(
      R"({"n_routed_experts": 215, "num_experts_per_tok": 4, "sliding_window": 1,
          "num_attention_heads": 15, "o_groups": 5, "eos_token_id": [7], "rope_scaling": null})");
  EXPECT_EQ(config.experts, 215);
  EXPECT_EQ(config.window, 1);
  EXPECT_EQ(config.output_groups, 5);
  EXPECT_EQ(config.eos_token, 7);
  EXPECT_EQ(config.yarn.factor, 1);
}

// The keys that save_pretrained of transformers 5 drops and adds.
TEST(Config, ReadsTheFormThatTransformersSaves) {
  EXPECT_EQ(patched_config(R"({
    "compress_ratios": null, "num_hash_layers": null, "rope_scaling": null,
    "layer_types": ["sliding_attention", "compressed_sparse_attention",
                    "heavily_compressed_attention", "compressed_sparse_attention"],
    "mlp_layer_types": ["hash_moe", "moe", "moe", "moe"],
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128},
    "partial_rotary_factor": 0.25,
    "quantization_config": {"expert_dtype": "fp4"},
    "rope_parameters": {
      "main": {"partial_rotary_factor": 0.25, "rope_theta": 10000, "rope_type": "default"},
      "compress": {"attention_factor": 1.0, "beta_fast": 32, "beta_slow": 1, "factor": 16,
                   "original_max_position_embeddings": 1024, "partial_rotary_factor": 0.25,
                   "rope_theta": 160000, "rope_type": "yarn", "type": "yarn"}}})"),
            synth_preset("tiny"));
}

TEST(Config, AcceptsAByteOrderMarkAndCrlf) {
  const TempDir temp;
  write_file(temp.path() / "config.json", "\xEF\xBB\xBF\r\n" + tiny_config_json().dump() + "\r\n");
  EXPECT_EQ(read_config(temp.path() / "config.json"), synth_preset("tiny"));
}

TEST(Config, ADefaultIsHeldToTheRangeThatOtherKeysSet) {
  EXPECT_CONTAINS(patch_error(R"({"rope_scaling": {"beta_fast": 0.5, "beta_slow": null}})"),
                  "rope_scaling.beta_slow is missing");
}

TEST(Config, RefusesWhatIsNoConfig) {
  EXPECT_CONTAINS(error_of([] { parse_config("[1]", "x.json"); }), "x.json is not a JSON object");
  EXPECT_CONTAINS(error_of([] { parse_config("{\"a", "x.json"); }), "x.json is not valid JSON");
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_CONTAINS(error_of([&] { parse_config("{\"model_type\": " + deep + "}", "x.json"); }),
                  "x.json");
}

}  // namespace
}  // namespace lockstep::testing
