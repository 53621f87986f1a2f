#include "model/attention.h"

#include <span>

namespace lockstep {

Attention::Attention(const Config& config, const Sharding& sharding, Scratch& scratch)
    : compressor_(config, Compressor::Target::kEntries, scratch),
      indexer_(config, scratch),
      q_latent_(scratch.activations(config.q_rank)),
      kv_(scratch.rows<float>(config.head_dim)),
      heads_(config, scratch),
      output_(config, sharding, scratch) {}

void Attention::run(const Pass& pass, const LayerWeights& layer, const Activations& x,
                    const HyperConnections::Writer& writer) const {
  const Config& config = pass.config;
  const bool indexed = layer.ratio == kShortRatio;
  const auto observe_heads = [&](std::string_view operation) {
    if (own_heads(pass).size() < config.heads) return;
    pass.observe(operation, layer.number, heads_.values().values, config.heads * config.head_dim);
  };

  pass.enter("attention inputs", layer);
  project_and_store(pass, layer, x);
  pass.observe("window row", layer.number, kv_, config.head_dim);
  if (layer.ratio > 0) compressor_.observe(pass, layer);
  if (indexed) indexer_.compressor().observe(pass, layer);

  pass.enter("queries", layer);
  make_queries(pass, layer, x);
  observe_heads("queries");

  Rows<int32_t> chosen;
  if (indexed) {
    pass.enter("indexer", layer);
    chosen = indexer_.choose(pass, layer);
    pass.observe("indexer", layer.number, chosen, config.index_topk);
  }
  pass.enter("attention", layer);
  heads_.run(pass, layer, chosen);
  observe_heads("attention");

  pass.enter("attention output", layer);
  const Rows<float> output = output_.run(pass, layer.attention, heads_.values(), writer);
  pass.observe("attention output", layer.number, output, config.hidden_size);
}

void Attention::fill_window(const Pass& pass, const LayerWeights& layer,
                            const Activations& x) const {
  pass.project(layer.attention.wkv, x, kv_, Pass::Audience::kEveryone);
  pass.finish();
  pass.for_all_rows([&](int row) { store_window_row(pass, layer, row); });
}

// Everything that reads x directly. Each new row is in the cache's format before any is attended
// to.
void Attention::project_and_store(const Pass& pass, const LayerWeights& layer,
                                  const Activations& x) const {
  const AttentionWeights& weights = layer.attention;
  const Compressor* const both[] = {&compressor_, &indexer_.compressor()};
  const std::span compressors(both, layer.ratio == kShortRatio ? 2 : layer.ratio > 0 ? 1 : 0);

  for (const Compressor* compressor : compressors) compressor->add_products(pass, layer, x);
  pass.project(weights.wq_a, x, q_latent_.values, Pass::Audience::kOwner);
  pass.project(weights.wkv, x, kv_, Pass::Audience::kEveryone);
  pass.finish();

  // Every rank keeps the whole caches.
  const Range own = pass.own_rows();
  pass.for_all_rows([&](int row) {
    if (row >= own.begin && row < own.end) {
      float* latent = q_latent_.values[row];
      pass.normalize(latent, weights.q_norm, pass.config.q_rank, latent);
      q_latent_.quantize(pass.kernels, row);
    }
    store_window_row(pass, layer, row);
    for (const Compressor* compressor : compressors) compressor->store_state(pass, layer, row);
  });
  if (compressors.empty()) return;
  pass.for_all_rows([&](int row) {
    for (const Compressor* compressor : compressors) compressor->store_entry(pass, layer, row);
  });
}

void Attention::store_window_row(const Pass& pass, const LayerWeights& layer, int row) const {
  const int dims = pass.config.head_dim;
  const CacheLayout& layout = pass.cache.layout();
  pass.normalize(kv_[row], layer.attention.kv_norm, dims, kv_[row]);
  pass.kernels.rotate(kv_[row] + dims - kRotaryDims, pass.rotation(layer.ratio, row), 1);
  pass.kernels.encode_row(
      kv_[row], dims, layout.row_format,
      pass.cache.row(layout.layers[layer.number].window, pass.plan.window_slots[row]));
}

void Attention::make_queries(const Pass& pass, const LayerWeights& layer,
                             const Activations& x) const {
  const int dims = pass.config.head_dim;
  const Range rows = pass.own_rows();
  const Range cols = {own_heads(pass).begin * dims, own_heads(pass).end * dims};
  pass.products.add({&layer.attention.wq_b, q_latent_.from(rows.begin),
                     heads_.values().values.from(rows.begin), rows.size(), nullptr, cols});
  pass.then_each_row({rows, cols}, dims, [this, dims, &pass, &layer](int row, Range head) {
    heads_.finish_query(pass, layer, row, head.begin / dims);
  });
  if (layer.ratio == kShortRatio) indexer_.add_products(pass, layer, x, q_latent_);
  pass.finish();
}

}  // namespace lockstep
