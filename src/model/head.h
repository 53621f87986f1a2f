#pragma once

#include <span>

#include "model/pass.h"
#include "model/weights.h"

namespace lockstep {

// From the streams of chosen rows to their logits.
class Head {
 public:
  Head(const Config& config, Scratch& scratch);

  // Row i of the result belongs to rows[i]. There may be capacity.logit_rows of them. Every rank
  // must have the rows' streams, and only rank 0 gets the result.
  Rows<float> run(const Pass& pass, const MixWeights& mix, const Matrix& head, Rows<float> streams,
                  std::span<const int32_t> rows) const;

  // The last run's mix of the streams, before its norm.
  Rows<float> collapsed() const { return collapsed_; }

 private:
  Rows<float> gates_;
  Rows<float> collapsed_;
  Activations normalized_;
  Rows<float> logits_;
};

}  // namespace lockstep
