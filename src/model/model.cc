#include "model/model.h"

#include <algorithm>

#include "model/dspark.h"
#include "model/mtp.h"

namespace lockstep {

int drafter_lookahead(const Config& config, int depth) {
  if (config.drafter == DrafterKind::kMtp) return std::max(depth, kGroupTokens);
  return config.drafter == DrafterKind::kDspark ? config.dspark.block_size : 0;
}

Model::Model(Weights& weights, const KvCache& cache, const CpuContext& machine,
             const PlanShape& shape, bool drafting, Scratch& scratch)
    : layers_(weights, cache, machine, scratch) {
  if (!drafting) return;
  if (weights.config.drafter == DrafterKind::kMtp) {
    drafter_ = std::make_unique<MtpDrafter>(layers_, shape, scratch);
  } else if (weights.config.drafter == DrafterKind::kDspark) {
    drafter_ = std::make_unique<DsparkDrafter>(layers_, shape, scratch);
  }
}

void Model::forward(const StepPlan& plan, bool by_rows) {
  const Weights& weights = layers_.weights;
  Pass& pass = pass_.emplace(layers_.begin(plan, by_rows));
  layers_.moe.expect_hashed(pass);
  layers_.residual.start(pass, weights.embedding);
  for (int layer = 0; layer < weights.config.layers; ++layer) {
    const bool last = layer + 1 == weights.config.layers;
    layers_.run(pass, weights.layers[layer], last ? nullptr : &weights.layers[layer + 1]);
    if (drafter_) drafter_->note_layer(pass, layer);
  }
  // The head and the drafter are sharded by outputs, so from here on every rank needs every row.
  pass.share_rows(layers_.residual.streams(), kStreams * pass.config.hidden_size);
  pass.finish();
  pass.owners = pass.all_rows();
  if (drafter_) drafter_->note_end(pass);
}

Rows<float> Model::logits(std::span<const int32_t> rows) {
  const Weights& weights = layers_.weights;
  return layers_.head.run(*pass_, weights.head_mix, weights.head, layers_.residual.streams(), rows);
}

}  // namespace lockstep
