#pragma once

#include <memory>

#include "parallel/rank_group.h"

namespace lockstep {

// MPI is optional. Without it, the other two functions throw an Error that says how to get it.
bool built_with_mpi();
void require_mpi();

// Starts MPI, which a process may do once, and returns the group of all the launcher's processes.
// Ranks that were given the same cores divide them, and keep their memory on those cores' nodes; so
// call it before starting any thread.
//
// A thread watches the other ranks. Once one is lost every exchange throws, and a moment later the
// process ends with status 1, because MPI cannot be shut down without it.
std::unique_ptr<RankGroup> join_mpi_group();

}  // namespace lockstep
