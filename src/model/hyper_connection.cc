#include "model/hyper_connection.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

// The padding after the logits has room for the sum of squares.
constexpr int kShareFloats = round_up(kMixLogits + 1, kLanes);

}  // namespace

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
  constexpr int32_t kAll[kStreams] = {0, 1, 2, 3};
  kernels.weighted_sum(streams, width, kAll, weights, kStreams, width, out);
}

HyperConnections::HyperConnections(const Config& config, Scratch& scratch)
    : unit_(block_unit(config.hidden_size)),
      streams_(scratch.rows<float>(kStreams * config.hidden_size)),
      shares_(scratch.rows<float>(config.hidden_size / unit_ * kShareFloats)),
      mixes_(scratch.rows<StreamMix>(1)),
      input_(scratch.activations(config.hidden_size)) {}

void HyperConnections::start(const Pass& pass, const Embedding& embedding) {
  projected_for_ = nullptr;  // A step that failed may have left it set.
  pass.for_own_rows([&](int row) {
    for (int i = 0; i < kStreams; ++i) {
      embedding.read(pass.kernels, pass.plan.tokens[row], streams_[row] + i * embedding.width);
    }
  });
}

void HyperConnections::project(const Pass& pass, const MixWeights& weights, Tile tile) const {
  const int width = pass.config.hidden_size;
  const int rows = tile.rows.size();
  float sums[EpilogueQueue::kTileRows][kStreams][kShareFloats];
  for (int stream = 0; stream < kStreams; ++stream) {
    const int col = stream * width + tile.cols.begin;
    const float* inputs[EpilogueQueue::kTileRows];
    float* outputs[EpilogueQueue::kTileRows];
    for (int i = 0; i < rows; ++i) {
      inputs[i] = streams_[tile.rows.begin + i] + col;
      outputs[i] = sums[i][stream];
    }
    pass.kernels.multiply_float(weights.fn.range(col / unit_, 0, weights.fn.panels()), inputs,
                                outputs, rows);
    for (int i = 0; i < rows; ++i)
      outputs[i][kMixLogits] = pass.kernels.sum_of_squares(inputs[i], unit_);
  }
  for (int i = 0; i < rows; ++i) {
    add_in_tree(pass.kernels, &sums[i][0][0], kShareFloats, kStreams, kShareFloats);
    std::copy_n(sums[i][0], kShareFloats,
                shares_[tile.rows.begin + i] + tile.cols.begin / unit_ * kShareFloats);
  }
}

const Activations& HyperConnections::read(const Pass& pass, const LayerWeights& layer,
                                          const MixWeights& weights) {
  const Kernels& kernels = pass.kernels;
  const int width = pass.config.hidden_size;
  if (std::exchange(projected_for_, nullptr) != &weights) {
    pass.enter("hyper-connections", layer);
    pass.then({pass.own_rows(), {0, width}}, unit_,
              [this, &pass, &weights](Tile tile) { project(pass, weights, tile); });
    pass.finish();
  }
  // A timeline shows this work in the operation that did it.
  pass.products.count(pass.machine, weights.fn.bytes(),
                      uint64_t{1} * kMixLogits * weights.fn.cols * pass.own_rows().size());
  pass.enter("hyper-connections", layer);
  pass.for_own_rows([&](int row) {
    float* logits = shares_[row];
    add_in_tree(kernels, logits, kShareFloats, width / unit_, kShareFloats);
    // The product is linear, so the streams' norm can be applied to its result.
    const float mean_square = logits[kMixLogits] / static_cast<float>(kStreams * width);
    kernels.scale(logits, 1 / std::sqrt(mean_square + pass.config.norm_eps), nullptr, kShareFloats,
                  logits);
    *mixes_[row] = mix_coefficients(kernels, pass.config, weights, logits);
    float* x = input_.values[row];
    collapse_streams(kernels, streams_[row], mixes_[row]->pre, width, x);
    pass.normalize(x, weights.norm, width, x);
    input_.quantize(kernels, row);
  });
  return input_;
}

void HyperConnections::Writer::write(const Pass& pass, Rows<float> output, Tile tile) const {
  const int col = tile.cols.begin;
  for (int row = tile.rows.begin; row < tile.rows.end; ++row) {
    pass.kernels.mix_streams(residual_->streams_[row] + col, pass.config.hidden_size,
                             output[row] + col, *residual_->mixes_[row], tile.cols.size());
  }
  if (next_ != nullptr) residual_->project(pass, *next_, tile);
}

}  // namespace lockstep
