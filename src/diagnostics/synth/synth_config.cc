#include "diagnostics/synth/synth_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace lockstep {
namespace {

// Builds the text of a JSON object, a key on each line.
class ObjectText {
 public:
  // `value` prints as JSON.
  template <typename Value>
  void add(std::string_view key, const Value& value) {
    lines_.push_back(fmt::format("  \"{}\": {}", key, value));
  }
  // transformers refuses an integer where it expects a float.
  void add_float(std::string_view key, float value) {
    const std::string text = fmt::format("{}", value);
    add(key, text.find_first_of(".e") == std::string::npos ? text + ".0" : text);
  }
  void add_list(std::string_view key, const std::vector<int>& values) {
    add(key, fmt::format("[{}]", fmt::join(values, ", ")));
  }
  void add_object(std::string_view key, const ObjectText& object) {
    add(key, fmt::format("{{\n  {}\n  }}", fmt::join(object.lines_, ",\n  ")));
  }
  std::string text() const { return fmt::format("{{\n{}\n}}\n", fmt::join(lines_, ",\n")); }

 private:
  std::vector<std::string> lines_;
};

void add_token_ids(const Config& config, ObjectText& object) {
  object.add("bos_token_id", config.bos_token);
  object.add("eos_token_id", config.eos_token);
}

void add_trunk(const Config& config, ObjectText& object) {
  object.add("vocab_size", config.vocab_size);
  if (config.architecture == Architecture::kV4) add_token_ids(config, object);
  object.add("tie_word_embeddings", false);
  object.add("hidden_size", config.hidden_size);
  object.add("num_hidden_layers", config.layers);
  object.add("max_position_embeddings", config.max_positions);
  object.add_float("rms_norm_eps", config.norm_eps);
  object.add("hc_mult", kStreams);
  object.add_float("hc_eps", config.hc_eps);
  object.add("hc_sinkhorn_iters", config.sinkhorn_iterations);
}

void add_attention(const Config& config, ObjectText& object) {
  object.add("num_attention_heads", config.heads);
  object.add("num_key_value_heads", 1);
  object.add("head_dim", config.head_dim);
  object.add("qk_rope_head_dim", kRotaryDims);
  object.add("q_lora_rank", config.q_rank);
  object.add("o_groups", config.output_groups);
  object.add("o_lora_rank", config.output_rank);
  object.add("attention_bias", false);
  object.add("sliding_window", config.window);
  std::vector<int> ratios = config.compress_ratios;
  for (int block = 0; block < config.drafter_blocks; ++block) ratios.push_back(0);
  object.add_list("compress_ratios", ratios);
  object.add("index_n_heads", config.index_heads);
  object.add("index_head_dim", kIndexDims);
  object.add("index_topk", config.index_topk);
  object.add("rope_theta", config.rope_theta);
  object.add("compress_rope_theta", config.compress_rope_theta);
  if (const YarnConfig& yarn = config.yarn; yarn != YarnConfig{}) {
    object.add(
        "rope_scaling",
        fmt::format(R"({{"type": "yarn", "factor": {}, "beta_fast": {}, "beta_slow": {}, )"
                    R"("original_max_position_embeddings": {}}})",
                    yarn.factor, yarn.beta_fast, yarn.beta_slow, yarn.original_max_positions));
  }
}

void add_experts(const Config& config, ObjectText& object) {
  object.add("n_routed_experts", config.experts);
  object.add("n_shared_experts", 1);
  object.add("num_experts_per_tok", config.experts_per_token);
  object.add("moe_intermediate_size", config.expert_width);
  object.add("num_hash_layers", config.hash_layers);
  object.add("scoring_func", R"("sqrtsoftplus")");
  object.add("topk_method", R"("noaux_tc")");
  object.add("norm_topk_prob", true);
  object.add_float("routed_scaling_factor", config.routed_scale);
  object.add("hidden_act", R"("silu")");
  object.add_float("swiglu_limit", config.swiglu_limit);
}

void add_drafter(const Config& config, ObjectText& object) {
  const bool v4 = config.architecture == Architecture::kV4;
  const int counted_blocks = v4 ? 1 : config.drafter_blocks;
  object.add("num_nextn_predict_layers", config.drafter == DrafterKind::kNone ? 0 : counted_blocks);
  if (config.drafter != DrafterKind::kDspark) return;
  object.add("dspark_block_size", config.dspark.block_size);
  object.add("dspark_noise_token_id", config.dspark.noise_token);
  object.add_list("dspark_target_layer_ids", config.dspark.target_layers);
  object.add("dspark_markov_rank", config.dspark.markov_rank);
  if (v4) return;
  object.add("dspark_n_routed_experts", config.dspark.experts);
  object.add("dspark_num_experts_per_tok", config.dspark.experts_per_token);
}

void add_sharing(const SharingConfig& sharing, ObjectText& object) {
  object.add_list("kv_source_layer_ids", sharing.source_layers);
  object.add_list("index_source_layer_ids", sharing.indexer_layers);
  object.add("candidate_source_layer_id", sharing.candidate_layer);
  if (sharing.candidate_layer < 0) return;
  object.add("candidate_topk_blocks", sharing.candidate_blocks);
  object.add("candidate_block_size", sharing.candidate_block_size);
}

void add_engram(const EngramConfig& engram, ObjectText& object) {
  object.add_list("engram_layer_ids", engram.layers);
  if (engram.layers.empty()) return;
  object.add_list("engram_num_embeddings", engram.table_rows);
  object.add("engram_max_ngram_size", engram.max_ngram_size);
  object.add("engram_n_heads", engram.heads);
  object.add("engram_head_dim", engram.head_dim);
  object.add("engram_vocab_size", engram.vocab_size);
  object.add("engram_compressed_vocab_size", engram.compressed_vocab_size);
  object.add("engram_pad_token_id", engram.pad_token);
}

void add_common(const Config& config, ObjectText& object) {
  add_trunk(config, object);
  add_attention(config, object);
  add_experts(config, object);
  add_drafter(config, object);
}

void add_v4(const Config& config, std::string_view expert_type, ObjectText& object) {
  object.add("architectures", R"(["DeepseekV4ForCausalLM"])");
  object.add("model_type", R"("deepseek_v4")");
  object.add("torch_dtype", R"("bfloat16")");
  object.add("expert_dtype", expert_type);
  object.add("quantization_config",
             R"({"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", )"
             R"("activation_scheme": "dynamic", "weight_block_size": [128, 128]})");
  add_common(config, object);
}

void add_v41(const Config& config, std::string_view expert_type, ObjectText& object) {
  object.add("architectures", R"(["DeepseekV41ForCausalLM"])");
  object.add("model_type", R"("deepseek_v41")");
  object.add("dtype", R"("bfloat16")");
  add_token_ids(config, object);
  object.add("quantization_config",
             fmt::format(R"({{"quant_method": "fp8", "activation_scheme": "dynamic", )"
                         R"("weight_block_size": [32, 32], "scale_fmt": "ue8m0", )"
                         R"("expert_dtype": {}}})",
                         expert_type));
  ObjectText text;
  text.add("model_type", R"("deepseek_v41_text")");
  add_common(config, text);
  add_sharing(config.sharing, text);
  add_engram(config.engram, text);
  object.add_object("text_config", text);
}

}  // namespace

std::string synthetic_config_json(const Config& config, const SynthOptions& options) {
  ObjectText object;
  object.add(kSynthKey, fmt::format(R"({{"seed": {}, "written_experts": {}}})", options.seed,
                                    options.written_experts));
  const std::string_view expert_type = options.fp8_experts ? R"("fp8")" : R"("fp4")";
  if (config.architecture == Architecture::kV4) {
    add_v4(config, expert_type, object);
  } else {
    add_v41(config, expert_type, object);
  }
  return object.text();
}

std::string synthetic_generation_config_json(const Config& config) {
  ObjectText object;
  add_token_ids(config, object);
  object.add("do_sample", true);
  object.add_float("temperature", 1);
  object.add_float("top_p", 1);
  return object.text();
}

}  // namespace lockstep
