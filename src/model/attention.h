#pragma once

#include "model/indexer.h"
#include "model/output_path.h"

namespace lockstep {

// The attention sublayer, for window-only, ratio-4 and ratio-128 layers alike.
class Attention {
 public:
  Attention(const Config& config, const Sharding& sharding, Scratch& scratch);

  Rows<float> run(const Pass& pass, const LayerWeights& layer, const Activations& x) const;
  // Stores the rows' window rows and nothing else. A drafter needs no more of its context.
  void fill_window(const Pass& pass, const LayerWeights& layer, const Activations& x) const;

 private:
  void project_and_store(const Pass& pass, const LayerWeights& layer, const Activations& x) const;
  void store_window_row(const Pass& pass, const LayerWeights& layer, int row) const;
  // Writes the addresses of the cached rows that `row` sees, in summing order, and counts them.
  int list_visible(const Pass& pass, const LayerWeights& layer, int row, Rows<int32_t> chosen,
                   const std::byte** visible) const;
  void attend(const Pass& pass, const LayerWeights& layer, Rows<int32_t> chosen) const;

  Compressor compressor_;
  Indexer indexer_;
  Activations q_latent_;
  Rows<float> kv_;
  Activations heads_;  // queries, then outputs; a segment for each group
  OutputPath output_;
  Rows<const std::byte*> visible_;
  Rows<float> kernel_scratch_;
};

}  // namespace lockstep
