#pragma once

// What the ranks settle before any of them reads a weight. Every rank calls these in the same
// order, and an Error is thrown on all.

#include "engine/memory_plan.h"
#include "parallel/rank_group.h"

namespace lockstep {

// Ranks that have not opened the very same files each hash all of theirs, once for each change.
void require_same_model(RankGroup& ranks, const Checkpoint& checkpoint, const Options& options,
                        int threads);

// The limits that fit every rank's memory.
SchedulerConfig common_config(RankGroup& ranks, SchedulerConfig own);

}  // namespace lockstep
