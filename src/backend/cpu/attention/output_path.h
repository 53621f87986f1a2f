#pragma once

#include "backend/cpu/hyper_connection.h"

namespace lockstep {

// From the attention's heads to its output: wo_a for each group, then wo_b as a partial sum for
// each group, joined in a pairwise tree.
//
// A rank holds the weights of its own groups only. If it attended by rows, an all-to-all first
// trades its rows' other groups for the other rows' own groups. Then a reduce-scatter brings each
// row's partial sums to its owner, who adds them as one rank would.
class OutputPath {
 public:
  OutputPath(const Config& config, const Sharding& sharding, Scratch& scratch, Buffers& buffers);

  // `heads` has a K slice for each group, and holds what this rank attended for, quantized. The
  // output is returned, and has been given to `writer`.
  Buffer run(const CpuBatch& batch, const CpuActivations& heads, Weight wo_a, Weight wo_b,
             const HyperConnections::Writer& writer) const;

 private:
  int subtrees_;
  CpuActivations groups_;  // wo_a's results
  Rows<float> partials_;   // [subtree, hidden]; the first ends as the output
  Buffer output_;
};

}  // namespace lockstep
