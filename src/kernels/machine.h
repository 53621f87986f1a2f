#pragma once

#include "base/thread_pool.h"
#include "kernels/kernels.h"

namespace lockstep {

// What does the work. Neither part can change a result.
struct Machine {
  const Kernels& kernels;
  ThreadPool& pool;
};

}  // namespace lockstep
