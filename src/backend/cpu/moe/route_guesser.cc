#include "backend/cpu/moe/route_guesser.h"

#include <algorithm>
#include <cmath>

#include "kernels/composed.h"

namespace lockstep {
namespace {

// These name more experts than a disk delivers during a layer's attention.
constexpr int kMostGuessedRows = 8;

}  // namespace

RouteGuesser::RouteGuesser(const Config& config, Scratch& scratch)
    : most_rows_(std::min(kMostGuessedRows, scratch.capacity().rows)),
      mixes_(scratch.rows<float>(kLanes, 1, most_rows_)),
      x_(scratch.rows<float>(config.hidden_size, 1, most_rows_)),
      scores_(scratch.rows<float>(config.experts, 1, most_rows_)) {
  guessed_.reserve(most_rows_ * config.experts_per_token);
}

// Only the first four of a hyper-connection's logits say how it reads.
void RouteGuesser::read_streams(const CpuBatch& batch, Range rows, Buffer streams,
                                const HcWeights& reader, Buffer carried) const {
  const Config& config = batch.config;
  const int width = config.hidden_size;
  const Rows<float> all = batch.buffers.floats(streams).from(rows.begin);
  if (!carried) {
    batch.matmuls.run(batch.context, {&batch.weights[reader.fn],
                                      {all, {}, kStreams * width},
                                      mixes_,
                                      rows.size(),
                                      nullptr,
                                      {0, kLanes}});
  }
  const MixConstants constants = {batch.weights[reader.base], batch.weights[reader.scale],
                                  config.hc_eps, config.sinkhorn_iterations};
  batch.for_rows({0, rows.size()}, [&](int row) {
    float* pre = carried ? batch.buffers.floats(carried)[rows.begin + row] : mixes_[row];
    if (!carried) {
      head_coefficients(batch.kernels, constants,
                        batch.kernels.inverse_rms(all[row], kStreams * width, config.norm_eps),
                        pre);
    }
    collapse_streams(batch.kernels, all[row], pre, width, x_[row]);
    batch.normalize(x_[row], batch.weights[reader.norm], width, x_[row]);
  });
}

std::span<const int32_t> RouteGuesser::guess(const CpuBatch& batch, Buffer streams,
                                             const HcWeights& reader, Buffer carried,
                                             const Gate& gate) {
  const Range own = batch.own_rows();
  const int rows = std::min(own.size(), most_rows_);
  read_streams(batch, {own.begin, own.begin + rows}, streams, reader, carried);
  batch.matmuls.run(
      batch.context,
      {&batch.weights[gate.weight], {x_, {}, batch.config.hidden_size}, scores_, rows});

  const float* bias = batch.weights[gate.bias];
  guessed_.clear();
  for (int row = 0; row < rows; ++row) {
    float* scores = scores_[row];
    batch.kernels.sqrt_softplus(scores, round_up(gate.experts, kLanes), scores);
    for (int expert = 0; expert < gate.experts; ++expert) scores[expert] += bias[expert];
  }
  for (int place = 0; place < gate.experts_per_token; ++place) {
    for (int row = 0; row < rows; ++row) {
      float* best = std::max_element(scores_[row], scores_[row] + gate.experts);
      *best = -INFINITY;
      const auto expert = static_cast<int32_t>(best - scores_[row]);
      if (std::ranges::find(guessed_, expert) == guessed_.end()) guessed_.push_back(expert);
    }
  }
  return guessed_;
}

}  // namespace lockstep
