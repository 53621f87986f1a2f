#include "cli/shapes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/sizes.h"
#include "engram/row_format.h"

namespace lockstep {
namespace {

std::string shape_line(std::string_view label, std::string_view text) {
  return fmt::format("  {:<12}{}\n", label, text);
}

std::string name_layers(const std::vector<int>& layers) {
  if (layers.empty()) return "no layer";
  return fmt::format("layer{} {}", layers.size() > 1 ? "s" : "", fmt::join(layers, ", "));
}

uint64_t engram_table_bytes(const Checkpoint& checkpoint) {
  uint64_t bytes = 0;
  for (const int layer : checkpoint.config().engram.layers) {
    const StoredMatrix table =
        checkpoint.table(fmt::format("layers.{}.engram.embed.weight", layer));
    bytes += table.rows * stored_row_bytes(table);
  }
  return bytes;
}

std::string describe_layers(const Config& c) {
  const bool v4 = c.architecture == Architecture::kV4;
  std::string text =
      fmt::format("{}: {} window-only", c.layers, std::ranges::count(c.compress_ratios, 0));
  for (const int ratio : {v4 ? kShortRatio : 2, v4 ? kLongRatio : 1})
    text += fmt::format(", {} of ratio {}", std::ranges::count(c.compress_ratios, ratio), ratio);
  return text;
}

std::string describe_candidates(const SharingConfig& sharing) {
  if (sharing.candidate_layer < 0) return "none";
  return fmt::format("{} blocks of {} entries, chosen in layer {}", sharing.candidate_blocks,
                     sharing.candidate_block_size, sharing.candidate_layer);
}

std::string describe_engram(const Checkpoint& checkpoint) {
  const EngramConfig& engram = checkpoint.config().engram;
  if (engram.layers.empty()) return "none";
  return fmt::format("{} in {}; {} rows of {} a token in each, for n-grams up to {}",
                     format_size(engram_table_bytes(checkpoint)), name_layers(engram.layers),
                     engram.columns(), engram.head_dim, engram.max_ngram_size);
}

// A GGUF file's may differ between layers, and within an expert.
std::string describe_expert_formats(const Checkpoint& checkpoint) {
  std::vector<std::string_view> names;
  for (int layer = 0; layer < checkpoint.config().layers; ++layer) {
    const StoredExpert expert = checkpoint.expert(fmt::format("layers.{}.", layer), 0);
    for (const StoredMatrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
      const std::string_view name = format_name(matrix->format);
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return fmt::format("{}", fmt::join(names, " + "));
}

std::string describe_drafter(const Config& c) {
  if (c.drafter != DrafterKind::kDspark) return c.drafter == DrafterKind::kMtp ? "MTP" : "none";
  return fmt::format("DSpark, blocks of {}; {} stages of {} experts, {} a token",
                     c.dspark.block_size, c.drafter_blocks, c.dspark.experts,
                     c.dspark.experts_per_token);
}

}  // namespace

std::string describe_shapes(const Checkpoint& checkpoint) {
  const Config& c = checkpoint.config();
  const bool v4 = c.architecture == Architecture::kV4;
  std::string text = shape_line("model", v4 ? "DeepSeek V4" : "DeepSeek V4.1");
  text += shape_line("layers", describe_layers(c));
  text += shape_line("widths", fmt::format("hidden {}, vocabulary {}, context {}", c.hidden_size,
                                           c.vocab_size, c.max_positions));
  text += shape_line("attention", fmt::format("{} heads of {} in {} groups, window {}", c.heads,
                                              c.head_dim, c.output_groups, c.window));
  text += shape_line("indexer", fmt::format("{} heads, top {}", c.index_heads, c.index_topk));
  if (!v4) {
    text += shape_line("entries",
                       fmt::format("made in {}; chosen in {}", name_layers(c.sharing.source_layers),
                                   name_layers(c.sharing.indexer_layers)));
    text += shape_line("candidates", describe_candidates(c.sharing));
    text += shape_line("Engram", describe_engram(checkpoint));
  }
  text += shape_line("experts",
                     fmt::format("{} of width {} in {}, {} a token{}", c.experts, c.expert_width,
                                 describe_expert_formats(checkpoint), c.experts_per_token,
                                 v4 ? fmt::format("; {} hash layers", c.hash_layers) : ""));
  return text + shape_line("drafter", describe_drafter(c));
}

OrderedJson shapes_json(const Checkpoint& checkpoint) {
  const Config& c = checkpoint.config();
  const bool v4 = c.architecture == Architecture::kV4;
  OrderedJson json = {{"model_type", v4 ? "deepseek_v4" : "deepseek_v41"},
                      {"num_hidden_layers", c.layers},
                      {"compress_ratios", c.compress_ratios},
                      {"hidden_size", c.hidden_size},
                      {"vocab_size", c.vocab_size},
                      {"max_position_embeddings", c.max_positions},
                      {"num_attention_heads", c.heads},
                      {"head_dim", c.head_dim},
                      {"o_groups", c.output_groups},
                      {"sliding_window", c.window},
                      {"index_n_heads", c.index_heads},
                      {"index_topk", c.index_topk},
                      {"n_routed_experts", c.experts},
                      {"moe_intermediate_size", c.expert_width},
                      {"num_experts_per_tok", c.experts_per_token}};
  if (v4) {
    json["num_hash_layers"] = c.hash_layers;
  } else {
    json.update({{"kv_source_layer_ids", c.sharing.source_layers},
                 {"index_source_layer_ids", c.sharing.indexer_layers},
                 {"candidate_source_layer_id", c.sharing.candidate_layer},
                 {"candidate_topk_blocks", c.sharing.candidate_blocks},
                 {"candidate_block_size", c.sharing.candidate_block_size},
                 {"engram_layer_ids", c.engram.layers},
                 {"engram_num_embeddings", c.engram.table_rows},
                 {"engram_max_ngram_size", c.engram.max_ngram_size},
                 {"engram_n_heads", c.engram.heads},
                 {"engram_head_dim", c.engram.head_dim}});
  }
  if (c.drafter == DrafterKind::kDspark) json["dspark_block_size"] = c.dspark.block_size;
  return json;
}

}  // namespace lockstep
