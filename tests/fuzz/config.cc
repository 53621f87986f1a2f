// An input is a config.json.

#include "checkpoint/config.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/file.h"
#include "checkpoint/safetensors/layout.h"
#include "diagnostics/synth/synth_config.h"
#include "fuzz/target.h"

namespace lockstep::fuzz {
namespace {

bool is_below(int value, int limit) { return value >= 0 && value < limit; }

void check_v41(const Config& config) {
  const SharingConfig& sharing = config.sharing;
  int source = -1;
  for (int layer = 0; layer < config.layers; ++layer) {
    const int ratio = config.compress_ratios[layer];
    const bool indexes = std::ranges::count(sharing.indexer_layers, layer) == 1;
    if (std::ranges::count(sharing.source_layers, layer) == 1) source = layer;
    REQUIRE(is_below(ratio, 3) && (indexes || source != layer));
    REQUIRE(ratio == 0 ? !indexes : source >= 0 && config.compress_ratios[source] == ratio);
  }
  if (sharing.candidate_layer >= 0) {
    REQUIRE(std::ranges::count(sharing.indexer_layers, sharing.candidate_layer) == 1);
    REQUIRE(sharing.candidate_layer >= source && 16 % sharing.candidate_block_size == 0);
    REQUIRE((sharing.candidate_blocks - 1) * sharing.candidate_block_size + 1 >= config.index_topk);
  }
  const EngramConfig& engram = config.engram;
  REQUIRE(engram.layers.size() == engram.table_rows.size() && engram.head_dim % 32 == 0);
  for (const int layer : engram.layers) REQUIRE(is_below(layer, config.layers));
  REQUIRE(engram.layers.empty() || is_below(engram.max_ngram_size - 2, 8));
  REQUIRE(is_below(engram.pad_token, config.vocab_size));
}

// What the model's code takes for granted.
void check_config(const Config& config) {
  for (const int width :
       {config.hidden_size, config.q_rank, config.output_rank, config.expert_width}) {
    REQUIRE(width > 0 && width % 32 == 0);
  }
  REQUIRE(config.head_dim > kRotaryDims && config.head_dim % 64 == 0);
  REQUIRE(config.output_groups > 0 && config.heads % config.output_groups == 0);
  REQUIRE(is_below(config.bos_token, config.vocab_size));
  REQUIRE(is_below(config.eos_token, config.vocab_size));
  REQUIRE(is_below(config.experts_per_token - 1, config.experts));
  REQUIRE(is_below(config.hash_layers, config.layers + 1));
  REQUIRE(std::ssize(config.compress_ratios) == config.layers);
  if (config.architecture == Architecture::kV41) {
    check_v41(config);
  } else {
    for (const int ratio : config.compress_ratios)
      REQUIRE(ratio == 0 || ratio == 4 || ratio == 128);
  }
  for (const double factor : std::initializer_list<double>{
           config.norm_eps, config.hc_eps, config.routed_scale, config.swiglu_limit,
           config.rope_theta, config.compress_rope_theta, config.yarn.factor}) {
    REQUIRE(factor > 0 && std::isfinite(factor));
  }
  REQUIRE((config.drafter == DrafterKind::kNone) == (config.drafter_blocks == 0));
  REQUIRE(config.drafter_blocks <= kMaxDrafterBlocks);
  REQUIRE(config.dspark.experts <= config.experts);
  REQUIRE(config.dspark.experts_per_token <= config.experts_per_token);
  REQUIRE(is_below(config.dspark.noise_token, config.vocab_size));
  for (const int layer : config.dspark.target_layers) REQUIRE(is_below(layer, config.layers));
}

// Every side of a tensor fits an int.
void check_layout(Config config) {
  config.experts = std::min(config.experts, 2);
  config.dspark.experts = std::min(config.dspark.experts, 2);
  for (const int shard : {0, config.layers, config.layers + 1, shard_count(config) - 1}) {
    for (const TensorSpec& tensor : shard_layout(config, shard)) {
      for (const int64_t side : tensor.shape) REQUIRE(side > 0 && side <= INT_MAX);
    }
  }
}

void run_config(std::string_view input) {
  Config config;
  if (refused([&] { config = parse_config(input, "config.json"); })) return;
  check_config(config);
  check_layout(config);
  // A factor of 1 turns YaRN off, so its other settings are not written.
  if (config.yarn.factor == 1) config.yarn = {};
  REQUIRE(parse_config(synthetic_config_json(config, {}), "the copy") == config);
}

constexpr const char* kResavedConfig = R"({"model_type":"deepseek_v4","vocab_size":512,
"eos_token_id":[1],"hidden_size":64,"num_hidden_layers":3,"max_position_embeddings":4096,
"num_attention_heads":4,"head_dim":128,"q_lora_rank":32,"o_groups":2,"o_lora_rank":32,
"sliding_window":128,"index_n_heads":2,"index_topk":8,"partial_rotary_factor":0.5,
"layer_types":["sliding_attention","compressed_sparse_attention","heavily_compressed_attention"],
"mlp_layer_types":["hash_moe","moe","moe"],"n_routed_experts":4,"num_experts_per_tok":2,
"compress_rates":{"compressed_sparse_attention":4,"heavily_compressed_attention":128},
"moe_intermediate_size":32,"routed_scaling_factor":1.5,"swiglu_limit":10.0,
"rope_parameters":{"main":{"rope_type":"default","rope_theta":10000.0},
"compress":{"rope_type":"yarn","rope_theta":160000.0,"factor":16,"attention_factor":1.0,
"original_max_position_embeddings":256,"truncate":true}},
"dspark_block_size":5,"dspark_noise_token_id":9,"dspark_markov_rank":32,
"dspark_target_layer_ids":[0,2]})";

}  // namespace

Target config_target() {
  return {run_config,
          {read_file(LOCKSTEP_DEMO_MODEL "/config.json"), kResavedConfig,
           synthetic_config_json(synth_preset("flash"), {}),
           synthetic_config_json(synth_preset("tiny-v41"), {})},
          {"deepseek_v41", "text_config", "n_group", "topk_group", "first_k_dense_replace",
           "mlp_bias", "compress_rate_csa", "\xEF\xBB\xBF", "\xFF\xFE"}};
}

}  // namespace lockstep::fuzz
