#pragma once

#include "model/pass.h"
#include "model/rotary.h"
#include "model/weights.h"

namespace lockstep {

// Pools groups of tokens into entries: the attention's, or the indexer's keys. Every token's
// projections go to the state pages first, so an entry does not depend on how its group was cut
// into steps.
class Compressor {
 public:
  enum class Target { kEntries, kIndexKeys };

  Compressor(const Config& config, Target target, Scratch& scratch);

  // The three stages, in order. Each needs the one before it finished for all rows.
  void add_products(const Pass& pass, const LayerWeights& layer, const Activations& x) const;
  void store_state(const Pass& pass, const LayerWeights& layer, int row) const;
  // Does nothing unless the row completes an entry.
  void store_entry(const Pass& pass, const LayerWeights& layer, int row) const;

  // After the stages: a row shows the entry that it completed, or else its own values.
  void observe(const Pass& pass, const LayerWeights& layer) const;

 private:
  const CompressorWeights& weights_of(const LayerWeights& layer) const;
  const CacheLayout::Field& state_of(const Pass& pass, const LayerWeights& layer) const;

  Target target_;
  int width_;
  Rotary rotary_;
  Rows<float> projected_;  // values, then logits
};

}  // namespace lockstep
