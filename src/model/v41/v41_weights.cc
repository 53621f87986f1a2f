#include "model/v41/v41_weights.h"

#include <algorithm>
#include <utility>

#include "model/v41/v41_model.h"

namespace lockstep {
namespace {

// The order of the pools, and of the fields within each, is that of the disk cache.
constexpr PoolId kPairStatePool = 2;
constexpr int kPairRatio = 2;

constexpr Use kShortAndWide = {.k_slice_cols = kSplitKCols};

bool lists(const std::vector<int>& layers, int number) {
  return std::ranges::count(layers, number) > 0;
}

}  // namespace

V41Weights::V41Weights(const Config& model_config, Precision precision, WeightLoader& loader)
    : embedding(loader.table("embed.weight")),
      rounds_(precision != Precision::kF32Plain),
      plain_rope_(loader.rope(Rotary(model_config, false))),
      compressed_rope_(loader.rope(Rotary(model_config, true))) {
  config = model_config;
  const std::vector<int>& sources = config.sharing.source_layers;
  cache_spec.pools = {window_pool(config.window), history_pool(), state_pool(kPairRatio)};
  cache_spec.cone = {config.layers, config.window - 1, sources.empty() ? -1 : sources.back()};
  for (int number = 0; number < config.layers; ++number) add_layer(number, loader);
  head_mix.norm = loader.vector("norm.weight");
  head = loader.matrix("head", {Use::kOutputs});
  trunk_matrix_bytes = loader.matrix_bytes();
  cache_spec.end_trunk();
  if (config.drafter != DrafterKind::kNone) add_drafter(loader);
}

Field V41Weights::add_window() {
  return cache_spec.add(kWindowPool, rounds_ ? RowFormat::kFp8Blocks : RowFormat::kF32,
                        config.head_dim);
}

void V41Weights::add_layer(int number, WeightLoader& loader) {
  const int ratio = config.compress_ratios[number];
  const std::string prefix = layer_prefix(config, number);
  Layer& layer = layers.emplace_back(
      Layer{{config, number, ratio > 0 ? compressed_rope_ : plain_rope_, add_window(), loader}});
  const std::vector<int>& engram_layers = config.engram.layers;
  if (lists(engram_layers, number)) {
    layer.engram = {
        static_cast<int>(std::ranges::find(engram_layers, number) - engram_layers.begin()),
        loader.matrix(prefix + "engram.wkv", {Use::kOutputs}),
        loader.vector(prefix + "engram.q_weight"), loader.vector(prefix + "engram.k_weight")};
  }
  if (ratio == 0) return;

  if (lists(config.sharing.source_layers, number))
    layer.source = add_source(prefix + "attn.", ratio, loader);
  layer.entries = entries_;
  layer.keys = keys_;
  if (!lists(config.sharing.indexer_layers, number)) return;
  layer.indexer = {loader.matrix(prefix + "attn.indexer.wq_b", {}),
                   loader.matrix(prefix + "attn.indexer.weights_proj", kDeciding)};
}

V41Weights::SourceWeights V41Weights::add_source(const std::string& prefix, int ratio,
                                                 WeightLoader& loader) {
  entries_ = cache_spec.add(kHistoryPool, rounds_ ? RowFormat::kFp4Blocks : RowFormat::kF32,
                            config.head_dim, ratio);
  keys_ = cache_spec.add(kHistoryPool, rounds_ ? WeightFormat::kFp4 : WeightFormat::kF32,
                         kIndexDims, ratio);
  SourceWeights source = {loader.matrix(prefix + "compressor.wkv", kShortAndWide),
                          loader.vector(prefix + "compressor.norm.weight"),
                          loader.matrix(prefix + "indexer.wk", {}),
                          loader.vector(prefix + "indexer.k_norm.weight")};
  if (ratio == kPairRatio) {
    source.wgate = loader.matrix(prefix + "compressor.wgate", kShortAndWide);
    source.state = cache_spec.add(kPairStatePool, RowFormat::kF32, 2 * config.head_dim);
  }
  return source;
}

void V41Weights::add_drafter(WeightLoader& loader) {
  std::vector<LayerWeights> stages;
  stages.reserve(config.drafter_blocks);
  for (int stage = 0; stage < config.drafter_blocks; ++stage)
    stages.emplace_back(config, config.layers + stage, plain_rope_, add_window(), loader);
  const std::string last = layer_prefix(config, stages.back().number);
  dspark = {std::move(stages),
            {.norm = loader.vector(last + "norm.weight")},
            embedding,
            head,
            loader.matrix("mtp.0.main_proj", {Use::kOutputs}),
            loader.vector("mtp.0.main_norm.weight"),
            loader.table(last + "markov_head.embed.weight"),
            loader.matrix(last + "markov_head.head", {Use::kOutputs}),
            loader.host_vector(last + "confidence_head.proj.weight")};
}

void V41Weights::bound_reach(int positions, Capacity& capacity) const {
  capacity.seen_entries = std::max(config.index_topk, config.dspark.block_size);
  capacity.index_keys = positions;
}

std::unique_ptr<Model> V41Weights::make_model(const Setting& setting) const {
  return std::make_unique<V41Model>(*this, setting);
}

}  // namespace lockstep
