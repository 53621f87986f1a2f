#include "model/hyper_connection.h"

#include <algorithm>

namespace lockstep {

StreamMix mix_coefficients(const Kernels& kernels, const Config& config, const MixWeights& weights,
                           const float* logits) {
  float shifted[kMixLogits];
  for (int i = 0; i < kMixLogits; ++i) {
    shifted[i] = weights.scale[std::min(i / kStreams, 2)] * logits[i] + weights.base[i];
  }
  float gates[kLanes];
  kernels.sigmoid(shifted, kLanes, gates);
  float* carry = shifted + 2 * kStreams;
  kernels.sinkhorn(carry, config.sinkhorn_iterations, config.hc_eps);

  StreamMix mix{};
  for (int i = 0; i < kStreams; ++i) {
    mix.pre[i] = gates[i] + config.hc_eps;
    mix.post[i] = 2 * gates[kStreams + i];
    std::copy_n(carry + i * kStreams, kStreams, mix.carry[i]);
  }
  return mix;
}

void collapse_streams(const Kernels& kernels, const float* streams, const float* weights, int width,
                      float* out) {
  const float* each[kStreams];
  for (int i = 0; i < kStreams; ++i) each[i] = streams + i * width;
  kernels.weighted_sum(each, weights, kStreams, width, out);
}

HyperConnections::HyperConnections(const Config& config, Scratch& scratch)
    : streams_(scratch.rows<float>(kStreams * config.hidden_size)),
      logits_(scratch.rows<float>(kMixLogits)),
      mixes_(scratch.rows<StreamMix>(1)),
      input_(scratch.activations(config.hidden_size)) {}

void HyperConnections::start(const Pass& pass, const Embedding& embedding) const {
  pass.for_own_rows([&](int row) {
    for (int i = 0; i < kStreams; ++i) {
      embedding.read(pass.kernels, pass.plan.tokens[row], streams_[row] + i * embedding.width);
    }
  });
}

const Activations& HyperConnections::read(const Pass& pass, const MixWeights& weights) const {
  const Kernels& kernels = pass.kernels;
  const int width = pass.config.hidden_size;
  pass.multiply_own(weights.fn, {streams_, {}, 0}, logits_);
  pass.finish();
  pass.for_own_rows([&](int row) {
    // The product is linear, so the streams' norm can be applied to its result.
    const float norm = kernels.inverse_rms(streams_[row], kStreams * width, pass.config.norm_eps);
    kernels.scale(logits_[row], norm, nullptr, round_up(kMixLogits, kLanes), logits_[row]);
    *mixes_[row] = mix_coefficients(kernels, pass.config, weights, logits_[row]);
    float* x = input_.values[row];
    collapse_streams(kernels, streams_[row], mixes_[row]->pre, width, x);
    pass.normalize(x, weights.norm, width, x);
    input_.quantize(kernels, row);
  });
  return input_;
}

void HyperConnections::write(const Pass& pass, Rows<float> output) const {
  pass.for_own_rows([&](int row) {
    pass.kernels.mix_streams(streams_[row], output[row], *mixes_[row], pass.config.hidden_size);
  });
}

}  // namespace lockstep
