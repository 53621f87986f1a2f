#pragma once

#include "base/thread_pool.h"
#include "kernels/kernels.h"

namespace lockstep {

class RankGroup;

// What does the work. No part of it can change a result.
struct CpuContext {
  const Kernels& kernels;
  ThreadPool& pool;
  RankGroup* ranks = nullptr;  // null for one rank
};

}  // namespace lockstep
