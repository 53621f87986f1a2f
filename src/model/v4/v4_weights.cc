#include "model/v4/v4_weights.h"

#include <algorithm>
#include <utility>

#include "model/v4/v4_model.h"

namespace lockstep {
namespace {

// The order of the pools, and of the fields within each, is that of the disk cache.
constexpr PoolId kShortStatePool = 2;
constexpr PoolId kLongStatePool = 3;

static_assert(kShortRatio == kMtpGroupTokens);

V4Weights::CompressorWeights load_compressor(const std::string& prefix, Field state, Field out,
                                             WeightLoader& loader) {
  return {loader.matrix(prefix + "wkv", {}),
          loader.matrix(prefix + "wgate", {}),
          loader.vector(prefix + "ape"),
          loader.vector(prefix + "norm.weight"),
          state,
          out};
}

}  // namespace

V4Weights::V4Weights(const Config& model_config, Precision precision, WeightLoader& loader,
                     Arena& arena)
    : embedding(loader.table("embed.weight")),
      row_format_(precision == Precision::kInt8  ? RowFormat::kFp8Bf16
                  : precision == Precision::kF32 ? RowFormat::kFp8F32
                                                 : RowFormat::kF32),
      key_format_(precision == Precision::kF32Plain ? WeightFormat::kF32 : WeightFormat::kFp4),
      plain_rope_(loader.rope(Rotary(model_config, false))),
      compressed_rope_(loader.rope(Rotary(model_config, true))) {
  config = model_config;
  // An entry at ratio 4 also pools the group before its own.
  cache_spec.pools = {window_pool(config.window), history_pool(),
                      state_pool(kShortRatio, kShortRatio), state_pool(kLongRatio)};
  for (int number = 0; number < config.layers; ++number) add_layer(number, loader);
  head_mix = load_hyper_connection(config, "hc_head", "norm.weight", loader);
  head = loader.matrix("head", {Use::kOutputs});
  hash_routes = arena.take<int32_t>(size_t{1} * config.hash_layers * config.vocab_size *
                                    config.experts_per_token);
  trunk_matrix_bytes = loader.matrix_bytes();
  cache_spec.end_trunk();
  if (config.drafter != DrafterKind::kNone) add_drafter(loader);
}

Field V4Weights::add_window() { return cache_spec.add(kWindowPool, row_format_, config.head_dim); }

void V4Weights::add_layer(int number, WeightLoader& loader) {
  const int ratio = config.compress_ratios[number];
  Layer& layer = layers.emplace_back(
      Layer{{config, number, ratio > 0 ? compressed_rope_ : plain_rope_, add_window(), loader}});
  if (ratio == 0) return;

  const std::string prefix = layer_prefix(config, number) + "attn.";
  // Values and logits, for a token's own entry and at ratio 4 for the next too.
  const auto add_state = [&](int width) {
    return ratio == kShortRatio ? cache_spec.add(kShortStatePool, RowFormat::kF32, 4 * width)
                                : cache_spec.add(kLongStatePool, RowFormat::kF32, 2 * width);
  };
  const Field entries = cache_spec.add(kHistoryPool, row_format_, config.head_dim, ratio);
  layer.compressor =
      load_compressor(prefix + "compressor.", add_state(config.head_dim), entries, loader);
  if (ratio != kShortRatio) return;

  const Field keys = cache_spec.add(kHistoryPool, key_format_, kIndexDims, ratio);
  layer.indexer = {
      loader.matrix(prefix + "indexer.wq_b", {}),
      loader.matrix(prefix + "indexer.weights_proj", kDeciding),
      load_compressor(prefix + "indexer.compressor.", add_state(kIndexDims), keys, loader)};
}

void V4Weights::add_drafter(WeightLoader& loader) {
  std::vector<LayerWeights> blocks;
  blocks.reserve(config.drafter_blocks);
  for (int block = 0; block < config.drafter_blocks; ++block)
    blocks.emplace_back(config, config.layers + block, plain_rope_, add_window(), loader);
  const std::string last = layer_prefix(config, blocks.back().number);
  const HcWeights mix =
      load_hyper_connection(config, last + "hc_head", last + "norm.weight", loader);
  if (config.drafter == DrafterKind::kMtp) {
    mtp = {blocks.back(),
           mix,
           embedding,
           head,
           loader.matrix("mtp.0.e_proj", {Use::kOutputs}),
           loader.matrix("mtp.0.h_proj", {Use::kOutputs}),
           loader.vector("mtp.0.enorm.weight"),
           loader.vector("mtp.0.hnorm.weight"),
           cache_spec.add(kShortStatePool, RowFormat::kF32, kStreams * config.hidden_size)};
  } else {
    dspark = {std::move(blocks),
              mix,
              embedding,
              head,
              loader.matrix("mtp.0.main_proj", {Use::kOutputs}),
              loader.vector("mtp.0.main_norm.weight"),
              loader.table(last + "markov_head.markov_w1.weight"),
              loader.matrix(last + "markov_head.markov_w2", {Use::kOutputs}),
              loader.host_vector(last + "confidence_head.proj.weight")};
  }
}

void V4Weights::read_tables(const Checkpoint& checkpoint) {
  for (int number = 0; number < config.hash_layers; ++number) {
    const std::vector<int32_t> routes = checkpoint.read_hash_routes(number);
    std::ranges::copy(routes, hash_routes + number * routes.size());
  }
}

void V4Weights::bound_reach(int positions, Capacity& capacity) const {
  capacity.seen_entries =
      std::max({config.index_topk, positions / kLongRatio, config.dspark.block_size});
  capacity.index_keys = positions / kShortRatio;
}

std::unique_ptr<Model> V4Weights::make_model(const Setting& setting) const {
  return std::make_unique<V4Model>(*this, setting);
}

}  // namespace lockstep
