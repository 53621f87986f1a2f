#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// From the streams of chosen rows to their logits.
class CpuHead {
 public:
  CpuHead(const Config& config, Scratch& scratch);

  // There may be capacity.logit_rows rows. Every rank must have their streams, and only rank 0 gets
  // the result.
  void run(const CpuBatch& batch, Rows<float> streams, const Head& head, List<int32_t> rows) const;

 private:
  Rows<float> gates_;
  CpuActivations normalized_;
};

}  // namespace lockstep
