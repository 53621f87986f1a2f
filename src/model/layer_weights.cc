#include "model/layer_weights.h"

namespace lockstep {

HcWeights load_hyper_connection(const Config& config, const std::string& stem,
                                const std::string& norm, WeightLoader& loader) {
  return {loader.matrix(stem + "_fn",
                        {.k_slice_cols = block_unit(config.hidden_size), .keep_float = true}),
          loader.vector(stem + "_base"), loader.vector(stem + "_scale"), loader.vector(norm)};
}

LayerWeights::LayerWeights(const Config& config, int layer_number, Rope layer_rope,
                           Field layer_window, WeightLoader& loader)
    : number(layer_number), rope(layer_rope), window(layer_window) {
  const std::string prefix = layer_prefix(config, number);
  attention_hc =
      load_hyper_connection(config, prefix + "hc_attn", prefix + "attn_norm.weight", loader);
  wq_a = loader.matrix(prefix + "attn.wq_a", {});
  wq_b = loader.matrix(prefix + "attn.wq_b", {});
  wkv = loader.matrix(prefix + "attn.wkv", {.k_slice_cols = kSplitKCols});
  wo_a = loader.matrix(prefix + "attn.wo_a", {Use::kGroups});
  wo_b = loader.matrix(prefix + "attn.wo_b", {Use::kGroupInputs});
  q_norm = loader.vector(prefix + "attn.q_norm.weight");
  kv_norm = loader.vector(prefix + "attn.kv_norm.weight");
  sinks = loader.vector(prefix + "attn.attn_sink");

  ffn_hc = load_hyper_connection(config, prefix + "hc_ffn", prefix + "ffn_norm.weight", loader);
  const bool drafts = number >= config.layers && config.drafter == DrafterKind::kDspark &&
                      config.architecture == Architecture::kV41;
  const int chosen = drafts ? config.dspark.experts_per_token : config.experts_per_token;
  ffn.gate = {
      .weight = loader.matrix(prefix + "ffn.gate", kDeciding),
      .bias = number < config.hash_layers ? Vector{} : loader.vector(prefix + "ffn.gate.bias"),
      .layer = number,
      .experts = drafts ? config.dspark.experts : config.experts,
      .experts_per_token = chosen,
      .normalizes = chosen > 1 || config.architecture == Architecture::kV4};
  ffn.w1 = loader.matrix(prefix + "ffn.shared_experts.w1", {Use::kExpertWidth});
  ffn.w3 = loader.matrix(prefix + "ffn.shared_experts.w3", {Use::kExpertWidth});
  ffn.w2 = loader.matrix(prefix + "ffn.shared_experts.w2", {Use::kOutputs});
}

}  // namespace lockstep
