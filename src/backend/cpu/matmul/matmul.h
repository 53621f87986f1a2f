#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// Backend::matmul: one loop of the pool, at most one collective, and the epilogues.
void run_matmuls(const CpuBatch& batch, List<Matmul> matmuls);

}  // namespace lockstep
