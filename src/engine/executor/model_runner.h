#pragma once

#include <functional>
#include <memory>

#include "backend/cpu/cpu_backend.h"
#include "engine/executor/executor.h"
#include "engine/weights.h"

namespace lockstep {

// Gives a back end that stands in front of another, to watch or to disturb its calls.
using BackendWrapper = std::function<std::unique_ptr<Backend>(Backend& inner)>;

// What every rank has: a back end with its caches, and an executor over it. On a counting arena it
// gives their size.
class ModelRunner {
 public:
  // The buffers are sized for `threads`.
  ModelRunner(Weights& weights, const SchedulerConfig& scheduler_config, const CpuContext& context,
              int threads, Arena& arena, const BackendWrapper& wrap = {});

  Backend& backend() { return wrapper_ ? *wrapper_ : cpu_; }
  Executor& executor() { return executor_; }
  const Scratch& scratch() const { return cpu_.scratch(); }

 private:
  const Capacity capacity_;
  CpuBackend cpu_;
  std::unique_ptr<Backend> wrapper_;
  Executor executor_;
};

}  // namespace lockstep
