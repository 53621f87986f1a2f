#pragma once

#include <vector>

#include "model/drafter.h"

namespace lockstep {

// The DSpark drafter. Its stages attend to a window made from the trunk's target layers, and turn a
// block of noise tokens into logits for several positions at once. A Markov term then ties each
// draft to the one before it.
class DsparkDrafter final : public Drafter {
 public:
  DsparkDrafter(Layers& layers, const PlanShape& shape, Scratch& scratch);

  void note_layer(const Pass& pass, int layer) override;
  void note_end(const Pass& pass) override;
  void draft(const StepPlan& trunk, std::span<const DraftJob> jobs, DraftSampler& sampler) override;

 private:
  std::span<const LayerWeights> stages() const;

  void sample_in_order(const Pass& pass, std::span<const DraftJob> jobs, Rows<float> base,
                       DraftSampler& sampler);
  void observe_confidence(const Pass& pass, int head_row, int plan_row, const float* markov) const;

  Layers& layers_;
  StepPlan plan_;
  Activations targets_;  // the mean of the streams after each target layer
  Activations context_;
  Activations markov_;
  Rows<float> logits_;
  Rows<float> confidence_;
  std::vector<Chunk> chunks_;
  std::vector<int32_t> block_tokens_;
  std::vector<int32_t> head_rows_;  // the block rows that need logits, slot by slot
  std::vector<int32_t> jobs_;       // those that draft, deepest first
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep
