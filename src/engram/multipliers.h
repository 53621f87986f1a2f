#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// The `count` odd multipliers of a layer's hash. The checkpoint does not hold them: they are what
// numpy's default generator draws for a seed made of the layer's number in the trunk. Each times
// any of the `folded_ids` fits in 63 bits.
std::vector<uint64_t> engram_multipliers(int layer, int count, int folded_ids);

}  // namespace lockstep
