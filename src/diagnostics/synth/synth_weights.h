#pragma once

#include <cstdint>

#include "checkpoint/safetensors/layout.h"
#include "checkpoint/safetensors/safetensors.h"

namespace lockstep {

// Fills `weight`, and `scale` if its type has one, with values that suit the part that `spec`
// names. `experts` is how many a routing table chooses from.
void write_random_weights(const TensorSpec& spec, const Tensor& weight, const Tensor* scale,
                          int experts, uint64_t seed);

}  // namespace lockstep
