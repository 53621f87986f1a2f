#pragma once

#include <string_view>

#include "lockstep/options.h"
#include "parallel/rank_group.h"

namespace lockstep {

// The life of every rank but 0: carries out rank 0's commands until it says to stop. A failure
// before the first step is rank 0's to report; a later one abandons the group and is thrown.
void run_worker(RankGroup& ranks, std::string_view model, Options options);

}  // namespace lockstep
