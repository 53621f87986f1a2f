#include "checkpoint/fixtures.h"
#include "diagnostics/synth/synth_config.h"

namespace lockstep::testing {
namespace {

Json tiny_v41_json() {
  static const std::string kText = synthetic_config_json(synth_preset("tiny-v41"), {});
  return Json::parse(kText);
}

// `patch` is merged into the text_config of tiny-v41. A null removes a key.
Config patched_v41(std::string_view patch) {
  Json json = tiny_v41_json();
  json["text_config"].merge_patch(Json::parse(patch));
  return parse_config(json.dump(), "config.json");
}

TEST(ConfigV41, OfficialFlashIsThePresetButForItsTokenizer) {
  SKIP_WITHOUT_SHARED();
  Config expected = synth_preset("flash-v41");
  expected.engram.compressed_vocab_size = 99092;
  EXPECT_EQ(read_config(shared_path("data/configs/V4.1-Flash.json")), expected);
}

TEST(ConfigV41, WhatCannotRunIsRefusedByName) {
  for (const auto& [patch, named] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "deepseek_v4"})", R"(model_type is "deepseek_v4")"},
           {R"({"engram_conv_size": 4})", "engram_conv_size is 4, which is not supported"},
           {R"({"layer_types": []})", "layer_types is []"},
           {R"({"hc_mult": 2})", "hc_mult is 2"},
           {R"({"num_hash_layers": 1})", "num_hash_layers is 1"},
           {R"({"rms_norm_eps": null})", "rms_norm_eps is missing"},
           {R"({"head_dim": 160})", "head_dim is 160"},
           {R"({"compress_ratios": [0, 4, 4, 1, 1, 1, 1]})", "compress_ratios is [0,4,"},
           {R"({"kv_source_layer_ids": [2, 3]})", "kv_source_layer_ids is [2,3]"},
           {R"({"kv_source_layer_ids": [1]})", "kv_source_layer_ids is [1]"},
           {R"({"kv_source_layer_ids": [0, 1, 3]})", "kv_source_layer_ids is [0,1,3]"},
           {R"({"kv_source_layer_ids": [3, 1]})", "kv_source_layer_ids is [3,1]"},
           {R"({"compress_ratios": [0, 2, 2, 1, 1, 1, 2]})", "kv_source_layer_ids is [1,3]"},
           {R"({"index_source_layer_ids": [3, 5]})", "index_source_layer_ids is [3,5]"},
           {R"({"index_source_layer_ids": [0, 1, 3]})", "index_source_layer_ids is [0,1,3]"},
           {R"({"index_source_layer_ids": [1, 3, 7]})", "index_source_layer_ids is [1,3,7]"},
           {R"({"candidate_source_layer_id": 4})", "candidate_source_layer_id is 4"},
           {R"({"candidate_source_layer_id": 1})", "candidate_source_layer_id is 1"},
           {R"({"candidate_source_layer_id": null})", "candidate_source_layer_id is missing"},
           {R"({"candidate_block_size": 12})", "candidate_block_size is 12"},
           {R"({"candidate_block_size": 32})", "candidate_block_size is 32"},
           {R"({"index_topk": 42})", "candidate_topk_blocks is 6"},
           {R"({"engram_layer_ids": [2, 2]})", "engram_layer_ids is [2,2]"},
           {R"({"engram_layer_ids": [1, 7]})", "engram_layer_ids is [1,7]"},
           {R"({"engram_num_embeddings": [9]})", "engram_num_embeddings is [9]"},
           {R"({"engram_max_ngram_size": 1})", "engram_max_ngram_size is 1"},
           {R"({"engram_max_ngram_size": 10})", "engram_max_ngram_size is 10"},
           {R"({"engram_head_dim": 48})", "engram_head_dim is 48"},
           {R"({"engram_compressed_vocab_size": 513})", "engram_compressed_vocab_size is 513"},
           {R"({"engram_pad_token_id": 512})", "engram_pad_token_id is 512"},
           {R"({"dspark_block_size": null})", "num_nextn_predict_layers is 3"},
           {R"({"dspark_n_routed_experts": 17})", "dspark_n_routed_experts is 17"},
           {R"({"dspark_num_experts_per_tok": 5})", "dspark_num_experts_per_tok is 5"},
           {R"({"dspark_n_routed_experts": 2})", "dspark_num_experts_per_tok is 3"},
       }) {
    EXPECT_CONTAINS(error_of([&text = patch] { patched_v41(text); }),
                    "config.json: text_config." + named);
  }
  Json json = tiny_v41_json();
  json["quantization_config"]["weight_block_size"] = {128, 128};
  EXPECT_CONTAINS(error_of([&] { parse_config(json.dump(), "config.json"); }),
                  "weight_block_size is [128,128]");
}

TEST(ConfigV41, ANewKeyIsRefusedOutsideTheTextConfigToo) {
  for (const char* place : {"/engram_dtype", "/quantization_config/engram_dtype"}) {
    Json json = tiny_v41_json();
    json[Json::json_pointer(place)] = "fp4";
    EXPECT_CONTAINS(error_of([&] { parse_config(json.dump(), "config.json"); }), "engram_dtype");
  }
}

TEST(ConfigV41, TheCandidatesMayHoldExactlyTheTopK) {
  EXPECT_EQ(patched_v41(R"({"index_topk": 41})").index_topk, 5 * 8 + 1);
}

TEST(ConfigV41, CandidatesEngramAndTheDrafterAreOptional) {
  const Config config = patched_v41(
      R"({"candidate_source_layer_id": -7, "engram_layer_ids": [], "num_nextn_predict_layers": 0})");
  EXPECT_EQ(config.sharing, (SharingConfig{{1, 3}, {1, 3, 5}}));
  EXPECT_EQ(config.engram, EngramConfig{});
  EXPECT_EQ(config.drafter, DrafterKind::kNone);
}

TEST(ConfigV41, EveryNumberIsRangeCheckedAndTyped) {
  Json sound = tiny_v41_json();
  sound.erase(std::string(kSynthKey));
  const Json flat = sound.flatten();
  for (const auto& item : flat.items()) {
    if (!item.value().is_number()) continue;
    Json::json_pointer key(item.key());
    for (const char* bad : {"-1e300", "1e300", "\"7\"", "true"}) {
      Json json = sound;
      json[key] = Json::parse(bad);
      const bool in_list = sound[key.parent_pointer()].is_array();
      EXPECT_CONTAINS(error_of([&] { parse_config(json.dump(), "config.json"); }),
                      (in_list ? key.parent_pointer() : key).back() + " is ");
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
