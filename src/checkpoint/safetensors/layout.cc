#include "checkpoint/safetensors/layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/integers.h"

namespace lockstep {
namespace {

constexpr std::string_view kEngramTable = "engram.embed.weight";

bool is_v4(const Config& config) { return config.architecture == Architecture::kV4; }

// Adds tensors to a list, under one prefix of their names.
class Scope {
 public:
  Scope(std::vector<TensorSpec>& specs, std::string prefix, int expert = -1)
      : specs_(&specs), prefix_(std::move(prefix)), expert_(expert) {}

  Scope under(std::string_view name) const {
    return {*specs_, fmt::format("{}{}.", prefix_, name)};
  }
  Scope expert(int id) const { return {*specs_, fmt::format("{}experts.{}.", prefix_, id), id}; }

  void add(std::string name, TensorKind kind, DType type, std::vector<int64_t> shape) const {
    name.insert(0, prefix_);
    specs_->push_back({std::move(name), kind, type, std::move(shape), expert_});
  }
  void matrix(const std::string& name, DType type, int rows, int cols) const {
    add(name + ".weight", TensorKind::kMatrix, type, {rows, cols});
  }
  void norm(const std::string& name, int width) const {
    add(name + ".weight", TensorKind::kFloats, DType::kBf16, {width});
  }
  void floats(const std::string& name, std::vector<int64_t> shape) const {
    add(name, TensorKind::kFloats, DType::kF32, std::move(shape));
  }

 private:
  std::vector<TensorSpec>* specs_;
  std::string prefix_;
  int expert_;
};

void add_stream_mixer(const Scope& scope, const Config& config, const std::string& name,
                      int outputs, int scales) {
  scope.add(name + "_fn", TensorKind::kMatrix, DType::kF32,
            {outputs, kStreams * config.hidden_size});
  scope.floats(name + "_base", {outputs});
  scope.floats(name + "_scale", {scales});
}

void add_v4_compressor(const Scope& scope, const Config& config, int ratio, int width) {
  // At the short ratio a token contributes to two entries.
  const int projected = ratio == kShortRatio ? 2 * width : width;
  scope.matrix("wkv", DType::kBf16, projected, config.hidden_size);
  scope.matrix("wgate", DType::kBf16, projected, config.hidden_size);
  scope.floats("ape", {ratio, projected});
  scope.norm("norm", width);
}

void add_index_queries(const Scope& scope, const Config& config) {
  scope.matrix("wq_b", DType::kE4m3, config.index_heads * kIndexDims, config.q_rank);
  scope.matrix("weights_proj", DType::kBf16, config.index_heads, config.hidden_size);
}

void add_v4_compression(const Scope& scope, const Config& config, int ratio) {
  if (ratio != 0) add_v4_compressor(scope.under("compressor"), config, ratio, config.head_dim);
  if (ratio != kShortRatio) return;
  add_index_queries(scope.under("indexer"), config);
  add_v4_compressor(scope.under("indexer.compressor"), config, kShortRatio, kIndexDims);
}

void add_v41_compression(const Scope& scope, const Config& config, int layer) {
  if (std::ranges::binary_search(config.sharing.indexer_layers, layer))
    add_index_queries(scope.under("indexer"), config);
  if (!std::ranges::binary_search(config.sharing.source_layers, layer)) return;
  scope.matrix("compressor.wkv", DType::kBf16, config.head_dim, config.hidden_size);
  if (config.compress_ratios[layer] > 1)
    scope.matrix("compressor.wgate", DType::kBf16, config.head_dim, config.hidden_size);
  scope.norm("compressor.norm", config.head_dim);
  scope.matrix("indexer.wk", DType::kBf16, kIndexDims, config.head_dim);
  scope.norm("indexer.k_norm", kIndexDims);
}

void add_attention(const Scope& scope, const Config& config) {
  const int all_heads = config.heads * config.head_dim;
  const int all_groups = config.output_groups * config.output_rank;
  scope.matrix("wq_a", DType::kE4m3, config.q_rank, config.hidden_size);
  scope.norm("q_norm", config.q_rank);
  scope.matrix("wq_b", DType::kE4m3, all_heads, config.q_rank);
  scope.matrix("wkv", DType::kE4m3, config.head_dim, config.hidden_size);
  scope.norm("kv_norm", config.head_dim);
  scope.floats("attn_sink", {config.heads});
  scope.matrix("wo_a", DType::kE4m3, all_groups, all_heads / config.output_groups);
  scope.matrix("wo_b", DType::kE4m3, config.hidden_size, all_groups);
}

void add_expert(const Scope& scope, const Config& config, DType type) {
  scope.matrix("w1", type, config.expert_width, config.hidden_size);
  scope.matrix("w2", type, config.hidden_size, config.expert_width);
  scope.matrix("w3", type, config.expert_width, config.hidden_size);
}

void add_moe(const Scope& scope, const Config& config, int experts, bool hashed) {
  scope.matrix("gate", DType::kBf16, experts, config.hidden_size);
  if (hashed) {
    scope.add("gate.tid2eid", TensorKind::kRoutes, DType::kI64,
              {config.vocab_size, config.experts_per_token});
  } else {
    scope.floats("gate.bias", {experts});
  }
  add_expert(scope.under("shared_experts"), config, DType::kE4m3);
  for (int id = 0; id < experts; ++id) add_expert(scope.expert(id), config, DType::kI8);
}

// What a trunk layer and a drafter block have in common.
void add_block(const Scope& scope, const Config& config, int experts, bool hashed) {
  for (const std::string sublayer : {"attn", "ffn"}) {
    scope.norm(sublayer + "_norm", config.hidden_size);
    add_stream_mixer(scope, config, "hc_" + sublayer, (2 + kStreams) * kStreams, 3);
  }
  add_attention(scope.under("attn"), config);
  add_moe(scope.under("ffn"), config, experts, hashed);
}

void add_layer(const Scope& scope, const Config& config, int layer) {
  add_block(scope, config, config.experts, layer < config.hash_layers);
  if (is_v4(config)) {
    add_v4_compression(scope.under("attn"), config, config.compress_ratios[layer]);
  } else {
    add_v41_compression(scope.under("attn"), config, layer);
  }
}

void add_engram(const Scope& scope, const Config& config, int table) {
  const EngramConfig& engram = config.engram;
  scope.add(std::string(kEngramTable), TensorKind::kTable, DType::kE4m3,
            {engram.table_rows[table], engram.head_dim});
  for (const char* name : {"engram.q_weight", "engram.k_weight"})
    scope.add(name, TensorKind::kFloats, DType::kBf16, {kStreams, config.hidden_size});
  // A key for each stream, and the value.
  scope.matrix("engram.wkv", DType::kE4m3, (kStreams + 1) * config.hidden_size,
               engram.columns() * engram.head_dim);
}

// What turns the streams into the head's input. A drafter has its own.
void add_head_input(const Scope& scope, const Config& config) {
  if (is_v4(config)) add_stream_mixer(scope, config, "hc_head", kStreams, 1);
  scope.norm("norm", config.hidden_size);
}

void add_mtp_parts(const Scope& scope, const Config& config) {
  scope.norm("enorm", config.hidden_size);
  scope.norm("hnorm", config.hidden_size);
  scope.matrix("e_proj", DType::kE4m3, config.hidden_size, config.hidden_size);
  scope.matrix("h_proj", DType::kE4m3, config.hidden_size, config.hidden_size);
  add_head_input(scope, config);
}

void add_dspark_parts(const Scope& scope, const Config& config, int stage) {
  if (stage == 0) {
    const int targets = static_cast<int>(config.dspark.target_layers.size());
    scope.matrix("main_proj", DType::kE4m3, config.hidden_size, targets * config.hidden_size);
    scope.norm("main_norm", config.hidden_size);
  }
  if (stage == config.drafter_blocks - 1) {
    const int rank = config.dspark.markov_rank;
    add_head_input(scope, config);
    scope.matrix(is_v4(config) ? "markov_head.markov_w1" : "markov_head.embed", DType::kBf16,
                 config.vocab_size, rank);
    scope.matrix(is_v4(config) ? "markov_head.markov_w2" : "markov_head.head", DType::kBf16,
                 config.vocab_size, rank);
    scope.matrix("confidence_head.proj", DType::kBf16, 1, config.hidden_size + rank);
  }
}

void add_drafter_block(const Scope& scope, const Config& config, int block) {
  if (config.drafter == DrafterKind::kDspark) {
    add_block(scope, config, config.dspark.experts, /*hashed=*/false);
    add_dspark_parts(scope, config, block);
  } else {
    add_block(scope, config, config.experts, /*hashed=*/false);
    add_mtp_parts(scope, config);
  }
}

}  // namespace

int shard_count(const Config& config) {
  return config.layers + 2 + config.drafter_blocks + static_cast<int>(config.engram.layers.size());
}

std::vector<TensorSpec> shard_layout(const Config& config, int shard) {
  std::vector<TensorSpec> specs;
  const Scope root(specs, "");
  if (shard == 0) {
    root.add("embed.weight", TensorKind::kFloats, DType::kBf16,
             {config.vocab_size, config.hidden_size});
  } else if (const int layer = shard - 1; layer < config.layers) {
    add_layer(root.under(fmt::format("layers.{}", layer)), config, layer);
  } else if (layer == config.layers) {
    add_head_input(root, config);
    root.matrix("head", DType::kBf16, config.vocab_size, config.hidden_size);
  } else if (const int block = layer - config.layers - 1; block < config.drafter_blocks) {
    add_drafter_block(root.under(fmt::format("mtp.{}", block)), config, block);
  } else {
    const int table = block - config.drafter_blocks;
    add_engram(root.under(fmt::format("layers.{}", config.engram.layers[table])), config, table);
  }
  return specs;
}

bool has_scale(DType type) { return type == DType::kE4m3 || type == DType::kI8; }

ScaleTile scale_tile(Architecture architecture, std::string_view weight_name, DType type) {
  if (type == DType::kI8 || weight_name.ends_with(kEngramTable)) return {1, 32};
  return architecture == Architecture::kV4 ? ScaleTile{128, 128} : ScaleTile{32, 32};
}

std::string scale_name(std::string_view weight_name) {
  constexpr std::string_view kSuffix = ".weight";
  if (weight_name.ends_with(kSuffix)) weight_name.remove_suffix(kSuffix.size());
  return std::string(weight_name) + ".scale";
}

std::vector<int64_t> stored_shape(std::vector<int64_t> shape, DType type) {
  if (type == DType::kI8) shape.back() /= 2;
  return shape;
}

std::vector<int64_t> scale_shape(const std::vector<int64_t>& shape, ScaleTile tile) {
  return {ceil_div(shape[0], tile.rows), ceil_div(shape[1], tile.cols)};
}

}  // namespace lockstep
