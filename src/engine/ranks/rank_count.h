#pragma once

#include <span>

#include "engine/memory_plan.h"

namespace lockstep {

// How many ranks keep a host's reads local, given how many cores each NUMA node has and how many
// threads may run in all. Each rank gets one node if it can, or else an equal number of whole ones.
// Ranks repeat the caches and some weights, so a count is passed over if it would shorten the
// context or put on disk what one rank keeps in memory.
int ranks_for_nodes(const Checkpoint& checkpoint, const Options& options,
                    std::span<const int> node_cores, int threads);

// Rank 0's plan once so many ranks on this host have agreed, where `threads` may run in all.
MemoryPlan plan_on_ranks(const Checkpoint& checkpoint, Options options, int ranks, int threads);

}  // namespace lockstep
