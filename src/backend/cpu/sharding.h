#pragma once

#include "checkpoint/config.h"
#include "formats/formats.h"
#include "parallel/split.h"

namespace lockstep {

// How the work is divided between ranks: by a matrix's output rows, or by wo_b's K slices. Weights
// that are not named here are whole on every rank, since a rank may have to apply them to its own
// tokens.
struct Sharding {
  // The ranks must divide the output groups.
  Sharding(const Config& config, const Place& own)
      : place(own),
        groups(Split::divided(config.output_groups)),
        heads(Split::divided(config.heads, config.heads / config.output_groups)),
        expert_width(Split::divided(config.expert_width, kBlockCols)) {
    const int own_groups = config.output_groups / place.ranks;
    subtree_groups = place.ranks == 1 ? own_groups : own_groups & -own_groups;
  }

  // The outputs of a matrix, in whole panels.
  static Split outputs(int count) { return Split::divided(count, kLanes); }

  Place place;
  Split groups;  // wo_a's rows and wo_b's columns
  Split heads;
  Split expert_width;  // w1's and w3's rows, in whole blocks of activations
  // wo_b's partial sums are joined in a pairwise tree. A rank sends the sums of its largest whole
  // subtrees, which have this many groups each.
  int subtree_groups;
};

}  // namespace lockstep
