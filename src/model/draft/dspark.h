#pragma once

#include <vector>

#include "model/draft/drafter.h"
#include "model/layers.h"

namespace lockstep {

struct DsparkWeights {
  std::vector<LayerWeights> stages;
  HcWeights head_mix;
  Table embedding;  // the trunk's, as is the head
  Weight head;
  Weight main_proj;
  Vector main_norm;
  Table markov_w1;
  Weight markov_w2;
  const float* confidence;
};

// The DSpark drafter. Its stages attend to a window made from the trunk's target layers, and turn a
// block of noise tokens into logits for several positions at once. A Markov term then ties each
// draft to the one before it.
class DsparkDrafter final : public Drafter {
 public:
  DsparkDrafter(const DsparkWeights& weights, Layers& layers, const PlanShape& shape, Arena& arena);

  void note_layer(const Batch& batch, int layer) override;
  Buffer notes() const override { return targets_; }
  void note_end(const Batch& batch) override;
  void draft(const StepPlan& trunk, std::span<const DraftJob> jobs, DraftSampler& sampler) override;

 private:
  void sample_in_order(const Batch& batch, std::span<const DraftJob> jobs, DraftSampler& sampler);
  void estimate_confidence(const Batch& drafts, int first);

  const DsparkWeights& weights_;
  Layers& layers_;
  Backend& backend_;
  StepPlan plan_;
  Activations targets_;  // the mean of the streams at each target layer
  Activations context_;
  Activations markov_;
  Buffer logits_;
  float* confidence_;  // by row of the plan
  std::vector<Chunk> chunks_;
  std::vector<int32_t> block_tokens_;
  std::vector<int32_t> head_rows_;  // the block rows that need logits, slot by slot
  std::vector<int32_t> jobs_;       // those that draft, deepest first
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep
