#pragma once

#include "model/attention_heads.h"
#include "model/indexer.h"
#include "model/output_path.h"

namespace lockstep {

// The attention sublayer, for window-only, ratio-4 and ratio-128 layers alike.
class Attention {
 public:
  Attention(const Config& config, const Sharding& sharding, Scratch& scratch);

  void run(const Pass& pass, const LayerWeights& layer, const Activations& x,
           const HyperConnections::Writer& writer) const;
  // Stores the rows' window rows and nothing else. A drafter needs no more of its context.
  void fill_window(const Pass& pass, const LayerWeights& layer, const Activations& x) const;
  // It holds nothing between calls.
  Rows<float> largest_buffer() const { return heads_.values().values; }

 private:
  void project_and_store(const Pass& pass, const LayerWeights& layer, const Activations& x) const;
  void store_window_row(const Pass& pass, const LayerWeights& layer, int row) const;
  void make_queries(const Pass& pass, const LayerWeights& layer, const Activations& x) const;

  Compressor compressor_;
  Indexer indexer_;
  Activations q_latent_;
  Rows<float> kv_;
  AttentionHeads heads_;
  OutputPath output_;
};

}  // namespace lockstep
