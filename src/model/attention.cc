#include "model/attention.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int kMostTaskHeads = 64;

int most_visible_rows(const Config& config, const Capacity& capacity) {
  const int entries =
      std::max({config.index_topk, capacity.positions / kLongRatio, config.dspark.block_size});
  return config.window + entries;
}

// As many heads as possible share the decoding of a cached row, while every thread gets work.
int heads_per_task(int heads, int rows, int threads) {
  const int pieces = rows >= 4 * threads || rows % threads == 0 ? 1 : threads;
  return std::min(kMostTaskHeads, round_up(ceil_div(heads, pieces), kLanes));
}

// The heads with which this rank attends for its own rows.
Range own_heads(const Pass& pass) {
  return pass.by_rows() ? Range{0, pass.config.heads} : pass.own(pass.sharding.heads);
}

}  // namespace

Attention::Attention(const Config& config, const Sharding& sharding, Scratch& scratch)
    : compressor_(config, Compressor::Target::kEntries, scratch),
      indexer_(config, scratch),
      q_latent_(scratch.activations(config.q_rank)),
      kv_(scratch.rows<float>(config.head_dim)),
      heads_(scratch.activations(config.heads / config.output_groups * config.head_dim,
                                 config.output_groups)),
      output_(config, sharding, scratch),
      visible_(scratch.per_thread<const std::byte*>(most_visible_rows(config, scratch.capacity()))),
      kernel_scratch_(scratch.per_thread<float>(
          attention_scratch_floats(std::min(config.heads, kMostTaskHeads), config.head_dim))) {}

Rows<float> Attention::run(const Pass& pass, const LayerWeights& layer,
                           const Activations& x) const {
  const Config& config = pass.config;
  const bool indexed = layer.ratio == kShortRatio;
  pass.enter("attention inputs", layer);
  project_and_store(pass, layer, x);
  pass.observe("window row", layer.number, kv_, config.head_dim);
  if (layer.ratio > 0) compressor_.observe(pass, layer);
  if (indexed) indexer_.compressor().observe(pass, layer);

  const Range rows = pass.own_rows();
  const Range heads = own_heads(pass);
  pass.enter("queries", layer);
  const bool all_heads = heads.size() == config.heads;
  pass.products.add({&layer.attention.wq_b,
                     q_latent_.from(rows.begin),
                     heads_.values.from(rows.begin),
                     rows.size(),
                     nullptr,
                     {heads.begin * config.head_dim, heads.end * config.head_dim}});
  if (indexed) indexer_.add_products(pass, layer, x, q_latent_);
  pass.finish();
  if (all_heads)
    pass.observe("queries", layer.number, heads_.values, config.heads * config.head_dim);

  Rows<int32_t> chosen;
  if (indexed) {
    pass.enter("indexer", layer);
    chosen = indexer_.choose(pass, layer);
    pass.observe("indexer", layer.number, chosen, config.index_topk);
  }
  pass.enter("attention", layer);
  attend(pass, layer, chosen);
  if (all_heads)
    pass.observe("attention", layer.number, heads_.values, config.heads * config.head_dim);

  pass.enter("attention output", layer);
  const Rows<float> output = output_.run(pass, layer.attention, heads_);
  pass.observe("attention output", layer.number, output, config.hidden_size);
  return output;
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

int Attention::list_visible(const Pass& pass, const LayerWeights& layer, int row,
                            Rows<int32_t> chosen, const std::byte** visible) const {
  const StepPlan& plan = pass.plan;
  const CacheLayout::Layer& fields = pass.cache.layout().layers[layer.number];
  const int chunk = plan.chunk_of_row[row];
  int count = 0;
  for (int position = plan.window_firsts[row]; position <= plan.window_lasts[row]; ++position) {
    visible[count++] =
        pass.cache.row(fields.window, plan.token_slot(kWindowPages, chunk, position));
  }
  if (layer.ratio == 0) return count;

  const bool indexed = layer.ratio == kShortRatio;
  int entries = entries_at(plan.positions[row], layer.ratio);
  if (indexed) entries = std::min(entries, pass.config.index_topk);
  for (int i = 0; i < entries; ++i) {
    const int entry = indexed ? chosen[row][i] : i;
    visible[count++] = pass.cache.row(fields.entries, plan.entry_slot(layer.ratio, chunk, entry));
  }
  return count;
}

void Attention::attend(const Pass& pass, const LayerWeights& layer, Rows<int32_t> chosen) const {
  const int dims = pass.config.head_dim;
  const Range rows = pass.own_rows();
  const Range heads = own_heads(pass);
  const int step = heads_per_task(heads.size(), rows.size(), pass.machine.pool.threads());
  const int pieces = ceil_div(heads.size(), step);
  pass.machine.pool.run(rows.size() * pieces, [&](int task, int thread) {
    const int row = rows.begin + task / pieces;
    const int first_head = heads.begin + task % pieces * step;
    const int count = std::min(step, heads.end - first_head);
    float* const first = heads_.values[row] + first_head * dims;
    float* const end = first + count * dims;
    const Rotation& rotation = pass.rotation(layer.ratio, row);

    for (float* head = first; head < end; head += dims) {
      pass.normalize(head, nullptr, dims, head);
      pass.kernels.rotate(head + dims - kRotaryDims, rotation, 1);
    }
    pass.kernels.attend({.heads = first,
                         .sinks = layer.attention.sinks + first_head,
                         .head_count = count,
                         .dims = dims,
                         .format = pass.cache.layout().row_format,
                         .rows = visible_[thread],
                         .row_count = list_visible(pass, layer, row, chosen, visible_[thread]),
                         .scratch = kernel_scratch_[thread]});
    // The values carried their own rotation; this makes it relative to the query.
    for (float* head = first; head < end; head += dims) {
      pass.kernels.rotate(head + dims - kRotaryDims, rotation, -1);
    }
  });
}

}  // namespace lockstep
