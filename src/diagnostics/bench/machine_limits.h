#pragma once

#include <span>
#include <vector>

#include "kernels/cpu_context.h"

namespace lockstep {

// Bytes a second, with the best number of streams for each thread. It reads `buffers`, which must
// be resident, if they are too large for a CPU's cache; otherwise it allocates its own.
double measure_read_bandwidth(const CpuContext& cpu,
                              const std::vector<std::span<const std::byte>>& buffers = {});

// Multiply-adds a second, from registers.
double measure_int8_rate(const CpuContext& cpu);

}  // namespace lockstep
