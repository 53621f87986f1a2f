#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// The way in which a sublayer reads and writes each token's four residual streams.
//
// Both go by units of columns. When a unit of the streams has been written, its share of the next
// sublayer's logits and norm is worked out at once, so reading needs no loop of its own.
class HyperConnections {
 public:
  // Takes a sublayer's output into the streams. It must get every unit of the rank's own rows.
  class Writer {
   public:
    int unit() const { return residual_->unit_; }
    void write(const CpuBatch& batch, Rows<float> output, Tile tile) const;

   private:
    friend HyperConnections;
    Writer(const HyperConnections& residual, Rows<float> streams, const Matrix* next)
        : residual_(&residual), streams_(streams), next_(next) {}

    const HyperConnections* residual_;
    Rows<float> streams_;
    const Matrix* next_;
  };

  HyperConnections(const Config& config, Scratch& scratch);

  // Forgets what the last write worked out ahead, because the rows have changed.
  void reset() { projected_for_ = {}; }
  // Makes the sublayer's normalised input. Remembers how to write its output.
  void read(const CpuBatch& batch, Rows<float> streams, const HcWeights& weights,
            const Carry& carry, const CpuActivations& out);
  // For the sublayer that has just read.
  Writer writer(const CpuBatch& batch, const StreamWrite& write);

 private:
  void project(const CpuBatch& batch, Rows<float> streams, const Matrix& fn, Tile tile) const;

  int unit_;
  Rows<float> shares_;  // [unit, share]: the logits, then the sum of squares
  Weight projected_for_;
  Rows<StreamMix> mixes_;
};

}  // namespace lockstep
