#pragma once

#include "model/pass.h"
#include "model/weights.h"

namespace lockstep {

inline constexpr int kMixLogits = kStreams * (2 + kStreams);

// A sublayer's coefficients, from its normalised logits.
StreamMix mix_coefficients(const Kernels& kernels, const Config& config, const MixWeights& weights,
                           const float* logits);

// out = the sum of the four streams, each times its weight.
void collapse_streams(const Kernels& kernels, const float* streams, const float* weights, int width,
                      float* out);

// Each token's four residual streams, and the way in which a sublayer reads and writes them.
//
// Both go by units of columns. When a unit of the streams has been written, its share of the next
// sublayer's logits and norm is worked out at once, so reading needs no loop of its own.
class HyperConnections {
 public:
  // Takes a sublayer's output into the streams. It must get every unit of the rank's own rows.
  class Writer {
   public:
    int unit() const { return residual_->unit_; }
    void write(const Pass& pass, Rows<float> output, Tile tile) const;

   private:
    friend HyperConnections;
    Writer(const HyperConnections& residual, const MixWeights* next)
        : residual_(&residual), next_(next) {}

    const HyperConnections* residual_;
    const MixWeights* next_;
  };

  HyperConnections(const Config& config, Scratch& scratch);

  Rows<float> streams() const { return streams_; }

  // Copies each token's embedding into all four streams.
  void start(const Pass& pass, const Embedding& embedding);
  // The sublayer's normalised input. Remembers how to write its output.
  const Activations& read(const Pass& pass, const LayerWeights& layer, const MixWeights& weights);
  // For the sublayer that has just read. If `next` is not null, it must be the next to read.
  Writer writer(const MixWeights* next) { return {*this, projected_for_ = next}; }

 private:
  void project(const Pass& pass, const MixWeights& weights, Tile tile) const;

  int unit_;
  Rows<float> streams_;
  Rows<float> shares_;  // [unit, share]: the logits, then the sum of squares
  const MixWeights* projected_for_ = nullptr;
  Rows<StreamMix> mixes_;
  Activations input_;
};

}  // namespace lockstep
