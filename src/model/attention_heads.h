#pragma once

#include "model/pass.h"

namespace lockstep {

// The heads with which this rank attends for its own rows.
Range own_heads(const Pass& pass);

// Turns each head's query into its output, by attending to the cached rows that its token sees.
// Threads divide the tokens and the heads, and if those are too few, the tiles of cached rows.
class AttentionHeads {
 public:
  AttentionHeads(const Config& config, Scratch& scratch);

  // A K slice for each group. The queries go in before run(), and it leaves the outputs, quantized.
  const Activations& values() const { return values_; }

  // Normalises and rotates a query.
  void finish_query(const Pass& pass, const LayerWeights& layer, int row, int head) const;
  // `chosen` is the indexer's result, in a ratio-4 layer.
  void run(const Pass& pass, const LayerWeights& layer, Rows<int32_t> chosen) const;

 private:
  class View;

  void run_whole(const View& view) const;
  void run_by_tiles(const View& view) const;
  AttentionJob job(const View& view, int row, Range heads, Range visible, int thread) const;
  void finish_output(const View& view, int row, int head) const;

  Activations values_;
  Rows<const std::byte*> visible_;
  Rows<float> kernel_scratch_;
  int tile_capacity_;
  float* parts_;  // [row, tile, head, part]
};

}  // namespace lockstep
