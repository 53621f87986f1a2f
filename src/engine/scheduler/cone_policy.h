#pragma once

#include <deque>
#include <memory>

#include "cache/cone.h"
#include "engine/scheduler/sequence.h"

namespace lockstep {

// Where a prefill's cones hang from. Each restore point needs a cone of its own, so there is one
// only where a request is likely to resume: before the prompt's end, where the prompt left a known
// prefix, and where one that is waiting will leave it. Anywhere else the windows can be rebuilt.
// Without a cone every row runs in full, and every page has a restore point.
class ConePolicy {
 public:
  ConePolicy(const Cone& cone, bool keeps_restore_points, int max_rows)
      : cone_(cone), targets_(cone && keeps_restore_points), max_rows_(max_rows) {}

  // For a sequence that has been given its match. Returns the first position to compute.
  int start(Sequence& sequence) const;
  void target_branches(Sequence& sequence,
                       const std::deque<std::shared_ptr<Sequence>>& waiting) const;

  // Of the sequence's next chunk.
  Cone::Aim aim(const Sequence& sequence) const;
  int most_rows(const Sequence& sequence) const;

 private:
  Cone cone_;
  bool targets_;
  int max_rows_;
};

}  // namespace lockstep
