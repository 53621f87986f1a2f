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
class HyperConnections {
 public:
  HyperConnections(const Config& config, Scratch& scratch);

  Rows<float> streams() const { return streams_; }

  // Copies each token's embedding into all four streams.
  void start(const Pass& pass, const Embedding& embedding) const;
  // The sublayer's normalised input. Remembers how to write its output.
  const Activations& read(const Pass& pass, const MixWeights& weights) const;
  void write(const Pass& pass, Rows<float> output) const;

 private:
  Rows<float> streams_;
  Rows<float> logits_;
  Rows<StreamMix> mixes_;
  Activations input_;
};

}  // namespace lockstep
