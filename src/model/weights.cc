#include "model/weights.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace lockstep {
namespace {

Config config_in_use(Config config, bool with_drafter) {
  if (!with_drafter) {
    config.drafter = DrafterKind::kNone;
    config.drafter_blocks = 0;
  }
  return config;
}

std::string layer_prefix(const Config& config, int number) {
  return number < config.layers ? fmt::format("layers.{}.", number)
                                : fmt::format("mtp.{}.", number - config.layers);
}

std::vector<std::string> layer_prefixes(const Config& config) {
  std::vector<std::string> prefixes(config.layers + config.drafter_blocks);
  for (size_t i = 0; i < prefixes.size(); ++i)
    prefixes[i] = layer_prefix(config, static_cast<int>(i));
  return prefixes;
}

void keep_rows(Matrix& matrix, Range rows) {
  matrix.first_row = rows.begin;
  matrix.rows = rows.size();
}

// Every expert is split over all ranks, so that any token's experts load them evenly.
void trim_expert(const Sharding& sharding, Expert& expert) {
  keep_rows(expert.gate, sharding.expert_width.of(sharding.place));
  keep_rows(expert.up, sharding.expert_width.of(sharding.place));
  keep_rows(expert.down, Sharding::outputs(expert.down.rows).of(sharding.place));
}

}  // namespace

void Embedding::read(const Kernels& kernels, int32_t token, float* out) const {
  const size_t first = size_t{1} * token * width;
  if (bf16) {
    kernels.widen_bf16(reinterpret_cast<const uint16_t*>(data) + first, width, out);
  } else {
    std::memcpy(out, data + first * sizeof(float), width * sizeof(float));
  }
}

Weights::Weights(const Checkpoint& checkpoint, Precision weights_precision, bool with_drafter,
                 Arena& arena, const Place& own)
    : config(config_in_use(checkpoint.config(), with_drafter)),
      precision(weights_precision),
      sharding(config, own),
      experts(checkpoint, layer_prefixes(config), precision,
              [this](Expert& expert) { trim_expert(sharding, expert); }),
      checkpoint_(checkpoint),
      arena_(arena) {
  embedding = table("embed.weight");
  for (int number = 0; number < config.layers; ++number) layers.push_back(layer(number));
  head_mix = mix("hc_head", "norm.weight");
  head = own_outputs("head");
  hash_routes = arena.take<int32_t>(size_t{1} * config.hash_layers * config.vocab_size *
                                    config.experts_per_token);
  trunk_matrix_bytes_ = matrix_bytes_;
  if (config.drafter != DrafterKind::kNone) lay_out_drafter();
}

void Weights::load(int expert_slots, const CpuContext& machine, const Progress& progress) {
  // First, so that a bad id is found before the long part.
  for (int number = 0; number < config.hash_layers; ++number) {
    const std::vector<int32_t> routes = checkpoint_.read_hash_routes(number);
    std::copy(routes.begin(), routes.end(), hash_routes + number * routes.size());
  }
  experts.allocate(expert_slots, arena_, packer_);
  packer_.run(machine, progress);
}

uint64_t Weights::bytes_per_token() const {
  return trunk_matrix_bytes_ + experts.slot_bytes() * config.layers * config.experts_per_token;
}

Matrix Weights::place(const StoredMatrix& stored, Matrix packed, int first_col) {
  packed.data = arena_.take<std::byte>(packed.bytes());
  packer_.add(stored, packed, first_col);
  matrix_bytes_ += packed.bytes();
  return packed;
}

Matrix Weights::matrix(const std::string& name, int k_slice_cols) {
  const StoredMatrix stored = checkpoint_.matrix(name);
  Matrix packed = packed_shape(stored, precision);
  if (k_slice_cols > 0) packed.k_slice_cols = std::min(k_slice_cols, packed.cols);
  return place(stored, packed);
}

// These are small, and decide mixtures and choices, so no precision rounds them.
Matrix Weights::exact_matrix(const std::string& name, int k_slice_cols) {
  const StoredMatrix stored = checkpoint_.matrix(name);
  Matrix packed = packed_shape(stored, Precision::kF32);
  packed.k_slice_cols = std::min(k_slice_cols, packed.cols);
  return place(stored, packed);
}

Matrix Weights::shard(const std::string& name, Range rows) {
  const StoredMatrix stored = checkpoint_.matrix(name);
  Matrix packed = packed_shape(stored, precision);
  keep_rows(packed, rows);
  return place(stored, packed);
}

Matrix Weights::own_outputs(const std::string& name) {
  return shard(name, Sharding::outputs(checkpoint_.matrix(name).rows).of(sharding.place));
}

Expert Weights::shared_expert(const std::string& prefix) {
  const Range width = sharding.expert_width.of(sharding.place);
  return {shard(prefix + "w1", width), shard(prefix + "w3", width), own_outputs(prefix + "w2")};
}

const float* Weights::floats(const std::string& name) {
  const StoredFloats stored = checkpoint_.floats(name);
  auto* values = arena_.take<float>(stored.count);
  packer_.add_floats(stored, values);
  return values;
}

Embedding Weights::table(const std::string& name) {
  const StoredMatrix stored = checkpoint_.table(name);
  const Embedding made = {arena_.take<std::byte>(stored.whole().bytes), stored.cols,
                          stored.format == WeightFormat::kBf16};
  packer_.add_copy(stored, made.data);
  return made;
}

MixWeights Weights::mix(const std::string& stem, const std::string& norm) {
  return {exact_matrix(stem + "_fn", block_unit(config.hidden_size)), floats(stem + "_base"),
          floats(stem + "_scale"), floats(norm)};
}

CompressorWeights Weights::compressor(const std::string& prefix) {
  return {matrix(prefix + "wkv"), matrix(prefix + "wgate"), floats(prefix + "ape"),
          floats(prefix + "norm.weight")};
}

AttentionWeights Weights::attention(const std::string& prefix, int ratio) {
  AttentionWeights made;
  made.wq_a = matrix(prefix + "wq_a");
  made.wq_b = matrix(prefix + "wq_b");
  made.wkv = matrix(prefix + "wkv", kSplitKCols);
  const Range groups = sharding.groups.of(sharding.place);
  const int width = config.output_rank;
  for (int group = groups.begin; group < groups.end; ++group) {
    made.wo_a.push_back(shard(prefix + "wo_a", {group * width, (group + 1) * width}));
  }
  const StoredMatrix wo_b = checkpoint_.matrix(prefix + "wo_b");
  for (int group = groups.begin; group < groups.end; group += sharding.subtree_groups) {
    Matrix subtree = packed_shape(wo_b, precision);
    subtree.cols = sharding.subtree_groups * width;
    subtree.k_slice_cols = width;
    made.wo_b.push_back(place(wo_b, subtree, group * width));
  }
  made.q_norm = floats(prefix + "q_norm.weight");
  made.kv_norm = floats(prefix + "kv_norm.weight");
  made.sinks = floats(prefix + "attn_sink");
  if (ratio > 0) made.compressor = compressor(prefix + "compressor.");
  if (ratio == kShortRatio) {
    made.indexer = {matrix(prefix + "indexer.wq_b"),
                    exact_matrix(prefix + "indexer.weights_proj", kSplitKCols),
                    compressor(prefix + "indexer.compressor.")};
  }
  return made;
}

LayerWeights Weights::layer(int number) {
  const std::string prefix = layer_prefix(config, number);

  LayerWeights made;
  made.number = number;
  made.ratio = number < config.layers ? config.compress_ratios[number] : 0;
  made.attention_mix = mix(prefix + "hc_attn", prefix + "attn_norm.weight");
  made.attention = attention(prefix + "attn.", made.ratio);
  made.moe_mix = mix(prefix + "hc_ffn", prefix + "ffn_norm.weight");
  made.moe.gate = exact_matrix(prefix + "ffn.gate", kSplitKCols);
  if (number >= config.hash_layers) made.moe.bias = floats(prefix + "ffn.gate.bias");
  made.moe.shared = shared_expert(prefix + "ffn.shared_experts.");
  return made;
}

void Weights::lay_out_drafter() {
  for (int block = 0; block < config.drafter_blocks; ++block) {
    layers.push_back(layer(config.layers + block));
  }
  const std::string last = layer_prefix(config, layers.back().number);
  drafter_head_mix = mix(last + "hc_head", last + "norm.weight");
  if (config.drafter == DrafterKind::kMtp) {
    mtp = {own_outputs("mtp.0.e_proj"), own_outputs("mtp.0.h_proj"), floats("mtp.0.enorm.weight"),
           floats("mtp.0.hnorm.weight")};
  } else {
    dspark = {own_outputs("mtp.0.main_proj"), floats("mtp.0.main_norm.weight"),
              table(last + "markov_head.markov_w1.weight"),
              own_outputs(last + "markov_head.markov_w2"),
              floats(last + "confidence_head.proj.weight")};
  }
}

}  // namespace lockstep
