#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// Turns each head's query into its output, by attending to the cached rows that its token sees.
// Threads divide the tokens and the heads, and if those are too few, the tiles of cached rows.
class AttentionHeads {
 public:
  AttentionHeads(const Config& config, Scratch& scratch);

  void run(const CpuBatch& batch, const Attention& attention) const;

 private:
  class View;

  void run_whole(const View& view) const;
  void run_by_tiles(const View& view) const;
  void run_wave(const View& view, Range rows) const;
  AttentionJob job(const View& view, int row, Range heads, Range visible, int thread) const;

  Rows<const std::byte*> visible_;
  Rows<float> kernel_scratch_;
  int tile_capacity_;
  int* first_tiles_;  // of each row in a wave, and of the one after
  float* parts_;      // [tile, head, part]
};

}  // namespace lockstep
