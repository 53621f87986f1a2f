#include "backend/cpu/moe/router.h"

#include <algorithm>
#include <numeric>

#include "kernels/composed.h"

namespace lockstep {

Router::Router(const Config& config, Scratch& scratch, Buffers& buffers)
    : logits_(scratch.rows<float>(config.experts)),
      work_(scratch.rows<float>(config.experts)),
      experts_(scratch.rows<int32_t>(config.experts_per_token + 1)),
      weights_(scratch.rows<float>(config.experts_per_token + 1)),
      pairs_(scratch.rows<int32_t>(config.experts_per_token + 1)),
      rows_of_pairs_(scratch.arena().take<int32_t>(size_t{1} * scratch.capacity().rows *
                                                   (config.experts_per_token + 1))),
      first_pairs_(scratch.arena().take<int32_t>(config.experts + 3)),
      routes_{buffers.add(experts_, config.experts_per_token),
              buffers.add(weights_, config.experts_per_token)} {}

Routes Router::route(const CpuBatch& batch, const CpuActivations& x, const Gate& gate) const {
  const int chosen = gate.experts_per_token;
  const RoutingRule rule = {gate.experts, chosen, batch.config.routed_scale,
                            batch.weights[gate.bias], gate.normalizes};
  batch.multiply_own(batch.weights[gate.weight], x, logits_);
  batch.finish();
  batch.for_own_rows([&](int row) {
    const int32_t* hashed = gate.bias ? nullptr : batch.plan.hash_experts_of(gate.layer, row);
    route_token(batch.kernels, rule, hashed, logits_[row], work_[row], experts_[row],
                weights_[row]);
    experts_[row][chosen] = gate.experts;
    weights_[row][chosen] = 1;
  });
  // Every rank has a part of every expert, so it needs every row.
  const Split cols = Split::everyone(batch.config.hidden_size);
  batch.move(x, {batch.owners, cols}, {batch.all_rows(), cols});
  batch.share_rows(experts_, chosen + 1);
  batch.share_rows(weights_, chosen + 1);
  batch.finish();
  sort_by_expert(batch.rows, gate);
  return {routes_.experts.cols(0, chosen), routes_.weights.cols(0, chosen)};
}

void Router::sort_by_expert(int rows, const Gate& gate) const {
  // A counting sort. Counts start two places on, so that the cursors end as the next expert's
  // start.
  const int choices = gate.experts_per_token + 1;
  int32_t* const end = first_pairs_ + gate.experts + 3;
  std::fill(first_pairs_, end, 0);
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < choices; ++i) ++first_pairs_[experts_[row][i] + 2];
  }
  std::partial_sum(first_pairs_, end, first_pairs_);
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < choices; ++i) {
      pairs_[row][i] = first_pairs_[experts_[row][i] + 1]++;
      rows_of_pairs_[pairs_[row][i]] = row;
    }
  }
}

}  // namespace lockstep
