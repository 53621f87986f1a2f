#pragma once

#include <cstdint>

namespace lockstep::testing {

// How often this thread has called operator new.
uint64_t allocations_so_far();

}  // namespace lockstep::testing
