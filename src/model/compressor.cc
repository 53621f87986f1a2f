#include "model/compressor.h"

#include <algorithm>

namespace lockstep {

Compressor::Compressor(const Config& config, Target target, Scratch& scratch)
    : target_(target),
      width_(target == Target::kEntries ? config.head_dim : kIndexDims),
      rotary_(config, true),
      projected_(scratch.rows<float>(4 * width_)) {}

const CompressorWeights& Compressor::weights_of(const LayerWeights& layer) const {
  return target_ == Target::kEntries ? layer.attention.compressor
                                     : layer.attention.indexer.compressor;
}

const CacheLayout::Field& Compressor::state_of(const Pass& pass, const LayerWeights& layer) const {
  const CacheLayout::Layer& fields = pass.cache.layout().layers[layer.number];
  return target_ == Target::kEntries ? fields.state : fields.index_state;
}

void Compressor::add_products(const Pass& pass, const LayerWeights& layer,
                              const Activations& x) const {
  const CompressorWeights& weights = weights_of(layer);
  pass.project(weights.wkv, x, projected_, Pass::Audience::kEveryone);
  pass.project(weights.wgate, x, projected_.from(0, weights.wkv.rows), Pass::Audience::kEveryone);
}

void Compressor::store_state(const Pass& pass, const LayerWeights& layer, int row) const {
  const StepPlan& plan = pass.plan;
  const CompressorWeights& weights = weights_of(layer);
  const int size = weights.wkv.rows;
  const int32_t* slots =
      layer.ratio == kShortRatio ? plan.short_state_slots : plan.long_state_slots;
  float* state = pass.cache.floats(state_of(pass, layer), slots[row]);
  std::copy_n(projected_[row], size, state);
  const float* place = weights.ape + plan.positions[row] % layer.ratio * size;
  pass.kernels.add(projected_[row] + size, place, size, state + size);
}

void Compressor::store_entry(const Pass& pass, const LayerWeights& layer, int row) const {
  const StepPlan& plan = pass.plan;
  const Kernels& kernels = pass.kernels;
  const bool overlaps = layer.ratio == kShortRatio;
  const int32_t slot = (overlaps ? plan.short_entry_slots : plan.long_entry_slots)[row];
  if (slot == kNoSlot) return;

  // At ratio 4 the group before gives its first halves, and the entry's own tokens their second.
  const CompressorWeights& weights = weights_of(layer);
  const CacheLayout::Field& state = state_of(pass, layer);
  const int own = plan.positions[row] + 1 - layer.ratio;
  const float* values[kLongRatio];
  const float* logits[kLongRatio];
  int count = 0;
  for (int position = overlaps ? std::max(0, own - layer.ratio) : own;
       position <= plan.positions[row]; ++position, ++count) {
    const int32_t state_slot = plan.token_slot(state.kind, plan.chunk_of_row[row], position);
    values[count] =
        pass.cache.floats(state, state_slot) + (overlaps && position >= own ? width_ : 0);
    logits[count] = values[count] + weights.wkv.rows;
  }

  float* entry = projected_[row];
  kernels.pool(values, logits, count, width_, entry);
  pass.normalize(entry, weights.norm, width_, entry);
  kernels.rotate(entry + width_ - kRotaryDims, rotary_.at(own), 1);

  const CacheLayout& layout = pass.cache.layout();
  const CacheLayout::Layer& fields = layout.layers[layer.number];
  if (target_ == Target::kEntries) {
    kernels.encode_row(entry, width_, layout.row_format, pass.cache.row(fields.entries, slot));
  } else {
    kernels.hadamard(entry);
    kernels.store_index_key(entry, layout.key_format,
                            pass.cache.row(fields.index_keys, slot / kLanes), slot % kLanes);
  }
}

void Compressor::observe(const Pass& pass, const LayerWeights& layer) const {
  pass.observe(target_ == Target::kEntries ? "compressor" : "indexer's compressor", layer.number,
               projected_, width_);
}

}  // namespace lockstep
