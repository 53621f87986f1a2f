#include "model/v4/v4_model.h"

#include <cmath>

namespace lockstep {

void V4Model::Compression::add(const V4Weights::CompressorWeights& weights, Rope rope,
                               Activations x, Buffer projected) {
  const int ratio = weights.out.ratio;
  const int size = weights.state.width / 2;
  const Buffer values = projected.cols(0, size);
  const Buffer logits = projected.cols(size, size);
  const Field stored_values = weights.state.cols(0, size);
  const Field stored_logits = weights.state.cols(size, size);
  projections.push_back({weights.wkv, x, values});
  projections.push_back({weights.wgate, x, logits});
  stores.push_back({.in = values, .store = stored_values});
  stores.push_back({.in = logits, .bias = {weights.ape, ratio}, .store = stored_logits});
  compressors.push_back({.ratio = ratio,
                         .overlaps = ratio == kShortRatio,
                         .values = stored_values,
                         .logits = stored_logits,
                         .then = {.in = projected.cols(0, weights.out.width),
                                  .norm = weights.norm,
                                  .rope = rope,
                                  .hadamard = weights.out.holds_keys(),
                                  .store = weights.out}});
}

V4Model::V4Model(const V4Weights& weights, const ModelWeights::Setting& setting)
    : weights_(weights),
      config_(weights.config),
      backend_(setting.backend),
      layers_(config_, backend_, setting.capacity),
      for_entries_(backend_.allocate({4 * config_.head_dim}, Scope::kEveryone)),
      for_keys_(backend_.allocate({4 * kIndexDims}, Scope::kEveryone)),
      index_queries_(backend_.allocate_index_queries(config_.index_heads)),
      head_weights_(backend_.allocate({config_.index_heads}, Scope::kOwner)),
      chosen_(backend_.allocate({config_.index_topk}, Scope::kOwner)) {
  for (const V4Weights::Layer& layer : weights.layers) {
    Compression& compression = compressions_.emplace_back();
    const Rope rope = layer.common.rope;
    if (layer.compressor) compression.add(*layer.compressor, rope, layers_.x, for_entries_);
    if (layer.indexer) compression.add(layer.indexer->compressor, rope, layers_.x, for_keys_);
  }
  if (!setting.drafting) return;
  if (weights.mtp) {
    drafter_ =
        std::make_unique<MtpDrafter>(*weights.mtp, layers_, setting.plan_shape, setting.arena);
  } else if (weights.dspark) {
    drafter_ = std::make_unique<DsparkDrafter>(*weights.dspark, layers_, setting.plan_shape,
                                               setting.arena);
  }
}

void V4Model::choose_entries(const Batch& batch, const V4Weights::Layer& layer) {
  const V4Weights::IndexerWeights& indexer = *layer.indexer;
  const Field& keys = indexer.compressor.out;
  const Matmul for_scores[] = {
      {indexer.weights_proj, layers_.x, head_weights_,
       Divide{std::sqrt(static_cast<float>(index_queries_.width))}},
      {indexer.wq_b, layers_.q_latent, index_queries_,
       IndexQueryEpilogue{layer.common.rope, true, std::get<WeightFormat>(keys.format)}}};
  layers_.make_queries(batch, layer.common,
                       must_choose(batch, keys, config_.index_topk) ? for_scores : List<Matmul>{});
  backend_.enter("indexer", layer.common.number);
  backend_.select(batch, {index_queries_, head_weights_, keys}, chosen_);
  layers_.observe(batch, "indexer", layer.common.number, chosen_);
}

void V4Model::run_layer(const Batch& batch, const V4Weights::Layer& layer,
                        const LayerWeights* next) {
  const LayerWeights& common = layer.common;
  const Compression& compression = compressions_[common.number];
  layers_.read_attention_input(batch, common);
  layers_.project_and_store(batch, common, compression.projections, compression.stores);
  backend_.compress(batch, compression.compressors);
  // A row shows the entry that it completed, or else its own values.
  for (const Compressor& compressor : compression.compressors) {
    layers_.observe(batch,
                    compressor.then.store.holds_keys() ? "indexer's compressor" : "compressor",
                    common.number, compressor.then.in);
  }
  if (layer.indexer) {
    choose_entries(batch, layer);
  } else {
    layers_.make_queries(batch, common);
  }
  layers_.attend(batch, common, layer.compressor ? layer.compressor->out : Field{},
                 layer.indexer ? chosen_ : Buffer{});
  layers_.run_experts(batch, common, next != nullptr ? &next->attention_hc : nullptr, next);
}

void V4Model::forward(const StepPlan& plan) {
  const Batch batch = backend_.begin(plan);
  layers_.embed(batch, weights_.embedding);
  for (int number = 0; number < config_.layers; ++number) {
    const bool last = number + 1 == config_.layers;
    run_layer(batch, weights_.layers[number], last ? nullptr : &weights_.layers[number + 1].common);
    if (drafter_) drafter_->note_layer(batch, number);
  }
  gathered_ = backend_.gather(batch, {layers_.streams, drafter_ ? drafter_->notes() : Buffer{}});
  if (drafter_) drafter_->note_end(gathered_);
}

Rows<const float> V4Model::logits(std::span<const int32_t> rows) {
  return layers_.run_head(gathered_, weights_.head_mix, weights_.head, rows);
}

}  // namespace lockstep
