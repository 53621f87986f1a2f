#pragma once

#include <vector>

#include "model/drafter.h"

namespace lockstep {

// The MTP block. Its row at position q joins token q with the trunk's streams at q - 1, and
// predicts token q + 1. A deeper draft feeds the block's own output back in.
class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(Layers& layers, const PlanShape& shape, Scratch& scratch);

  void note_layer(const Pass& /*pass*/, int /*layer*/) override {}
  void note_end(const Pass& pass) override;
  void draft(const StepPlan& trunk, std::span<const DraftJob> jobs, DraftSampler& sampler) override;

 private:
  void take_in(const StepPlan& trunk, std::span<const DraftJob> jobs);
  // Sets each row's streams from its token and the streams that `previous(row)` points to.
  template <typename Previous>
  void join_inputs(const Pass& pass, const Previous& previous);

  Layers& layers_;
  StepPlan plan_;
  Activations embedded_;
  Activations previous_;  // a row for each stream
  Rows<float> from_token_;
  Rows<float> from_streams_;
  std::vector<Chunk> chunks_;
  // Of each sequence that is still drafting:
  std::vector<int32_t> jobs_;
  std::vector<int32_t> rows_;  // its row in the streams
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep
