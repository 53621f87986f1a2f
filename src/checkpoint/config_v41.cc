#include "checkpoint/config_v41.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int kMaxCandidateBlocks = 1 << 20;
constexpr int kMaxCandidateBlockSize = 16;
constexpr int kMaxNgramSize = 9;
constexpr int kMaxEngramHeads = 128;
constexpr int kMaxEngramHeadDim = 1 << 12;
constexpr int kMaxTableRows = std::numeric_limits<int>::max();

constexpr std::string_view kSourcesKey = "kv_source_layer_ids";
constexpr std::string_view kIndexersKey = "index_source_layer_ids";

std::vector<int> read_compressed_layers(const Settings& settings, std::string_view key,
                                        const Config& config) {
  std::vector<int> layers = settings.ascending(key, 0, config.layers - 1);
  for (const int layer : layers) {
    if (config.compress_ratios[layer] == 0)
      settings.invalid(key, fmt::format("without layer {}, whose ratio is 0", layer));
  }
  return layers;
}

void check_sources(const Settings& settings, const std::vector<int>& sources,
                   const std::vector<int>& ratios) {
  int source_ratio = 0;
  for (int layer = 0; layer < std::ssize(ratios); ++layer) {
    const int ratio = ratios[layer];
    if (std::ranges::binary_search(sources, layer)) source_ratio = ratio;
    if (ratio != 0 && ratio != source_ratio) {
      settings.invalid(kSourcesKey,
                       fmt::format("a list in which the nearest source at or below layer {} has "
                                   "that layer's ratio in compress_ratios, {}",
                                   layer, ratio));
    }
  }
}

void read_candidates(const Settings& settings, const Config& config, SharingConfig& sharing) {
  const std::string_view layer_key = "candidate_source_layer_id";
  const int layer = settings.integer(layer_key, std::numeric_limits<int>::min(), config.layers - 1);
  if (layer < 0) return;
  if (!std::ranges::binary_search(sharing.indexer_layers, layer) ||
      layer < sharing.source_layers.back()) {
    settings.invalid(layer_key, fmt::format("negative, or one of {} with none of {} above it",
                                            kIndexersKey, kSourcesKey));
  }
  const int size = settings.integer("candidate_block_size", 1, kMaxCandidateBlocks);
  if (size > kMaxCandidateBlockSize || !std::has_single_bit(static_cast<unsigned>(size)))
    settings.unsupported("candidate_block_size", "only 1, 2, 4, 8 and 16");
  const int blocks = settings.integer("candidate_topk_blocks", 1, kMaxCandidateBlocks);
  // The newest block may hold a single entry.
  if ((blocks - 1) * size + 1 < config.index_topk) {
    settings.invalid("candidate_topk_blocks",
                     fmt::format("enough blocks of {} to hold index_topk, {}, when the newest has "
                                 "one entry",
                                 size, config.index_topk));
  }
  sharing.candidate_layer = layer;
  sharing.candidate_blocks = blocks;
  sharing.candidate_block_size = size;
}

}  // namespace

void refuse_unknown_v41_keys(const Settings& settings) {
  settings.allow_only_keys(
      {"model_type", "vocab_size", "bos_token_id", "eos_token_id", "hidden_size",
       "num_hidden_layers", "max_position_embeddings", "rms_norm_eps", "tie_word_embeddings",
       "hc_mult", "hc_eps", "hc_sinkhorn_iters",
       // Attention.
       "num_attention_heads", "num_key_value_heads", "head_dim", "qk_rope_head_dim",
       "partial_rotary_factor", "q_lora_rank", "o_groups", "o_lora_rank", "attention_bias",
       "sliding_window", "rope_theta", "compress_rope_theta", "rope_scaling", "rope_parameters",
       "compress_ratios", kSourcesKey, kIndexersKey, "index_n_heads", "index_head_dim",
       "index_topk", "candidate_source_layer_id", "candidate_topk_blocks", "candidate_block_size",
       // Experts.
       "n_routed_experts", "n_shared_experts", "num_experts_per_tok", "moe_intermediate_size",
       "num_hash_layers", "first_k_dense_replace", "n_group", "topk_group", "scoring_func",
       "topk_method", "norm_topk_prob", "routed_scaling_factor", "hidden_act", "swiglu_limit",
       "mlp_bias",
       // Engram.
       "engram_layer_ids", "engram_num_embeddings", "engram_max_ngram_size", "engram_n_heads",
       "engram_head_dim", "engram_vocab_size", "engram_compressed_vocab_size",
       "engram_pad_token_id",
       // The drafter.
       "num_nextn_predict_layers", "dspark_block_size", "dspark_noise_token_id",
       "dspark_target_layer_ids", "dspark_markov_rank", "dspark_n_routed_experts",
       "dspark_num_experts_per_tok",
       // These matter only to training or to transformers.
       "_name_or_path", "architectures", "attention_dropout", "dtype", "torch_dtype",
       "initializer_range", "output_router_logits", "pad_token_id", "router_aux_loss_coef",
       "router_jitter_noise", "transformers_version", "use_cache"});
}

SharingConfig read_sharing(const Settings& settings, const Config& config) {
  SharingConfig sharing;
  sharing.source_layers = read_compressed_layers(settings, kSourcesKey, config);
  check_sources(settings, sharing.source_layers, config.compress_ratios);
  sharing.indexer_layers = read_compressed_layers(settings, kIndexersKey, config);
  if (!std::ranges::includes(sharing.indexer_layers, sharing.source_layers))
    settings.invalid(kIndexersKey, fmt::format("a list that includes all of {}", kSourcesKey));
  read_candidates(settings, config, sharing);
  return sharing;
}

EngramConfig read_engram(const Settings& settings, const Config& config) {
  EngramConfig engram;
  engram.layers = settings.ascending("engram_layer_ids", 0, config.layers - 1);
  if (engram.layers.empty()) return engram;
  engram.table_rows = settings.integers("engram_num_embeddings", 1, kMaxTableRows);
  if (engram.table_rows.size() != engram.layers.size()) {
    settings.invalid("engram_num_embeddings",
                     fmt::format("as long as engram_layer_ids, {}", engram.layers.size()));
  }
  engram.max_ngram_size = settings.integer("engram_max_ngram_size", 2, kMaxNgramSize);
  engram.heads = settings.integer("engram_n_heads", 1, kMaxEngramHeads);
  engram.head_dim = settings.integer("engram_head_dim", 1, kMaxEngramHeadDim);
  if (engram.head_dim % 32 != 0) settings.unsupported("engram_head_dim", "only multiples of 32");
  engram.vocab_size = settings.integer("engram_vocab_size", 1, kMaxTableRows / engram.columns());
  engram.compressed_vocab_size =
      settings.integer("engram_compressed_vocab_size", 1, config.vocab_size);
  engram.pad_token = settings.integer("engram_pad_token_id", 0, config.vocab_size - 1);
  return engram;
}

}  // namespace lockstep
