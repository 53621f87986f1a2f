#pragma once

#include <memory>
#include <optional>

#include "model/drafter.h"

namespace lockstep {

// The forward pass over a batch of rows from any number of sequences. Prefill, decode and the
// verification of drafts are all this one path. A model owns scratch only, so another can be made
// over the same weights with other threads or kernels.
class Model {
 public:
  Model(Weights& weights, const KvCache& cache, const CpuContext& machine, const PlanShape& shape,
        bool drafting, Scratch& scratch);

  // Runs the trunk, and stores the rows in the cache. See Pass for the two layouts.
  void forward(const StepPlan& plan, bool by_rows = false);
  // The logits of some rows of the last forward pass, at most capacity.logit_rows at a time.
  Rows<float> logits(std::span<const int32_t> rows);

  // Null unless the model is drafting.
  Drafter* drafter() { return drafter_.get(); }
  const MatmulQueue& products() const { return layers_.products; }
  const Exchange& exchange() const { return layers_.exchange; }
  void set_observer(Observer observer) { layers_.observer = std::move(observer); }

 private:
  Layers layers_;
  std::unique_ptr<Drafter> drafter_;
  std::optional<Pass> pass_;
};

}  // namespace lockstep
