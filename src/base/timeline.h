#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/stopwatch.h"

namespace lockstep {

// What the threads did during one step, and when. A step is a run of operations, and an operation
// has loops of tasks. Times are seconds since the timeline was made.
class Timeline {
 public:
  static constexpr int kNoLayer = -1;

  struct Task {
    int thread = 0;
    double start = 0;
    double end = 0;
  };
  // Only a loop of several tasks is listed. Each ends in a barrier.
  struct Loop {
    double start = 0;
    double end = 0;
    std::vector<Task> tasks;
  };
  struct Operation {
    std::string_view name;  // a literal
    int layer = kNoLayer;
    double start = 0;
    double end = 0;
    uint64_t bytes = 0;  // of weights and cached rows
    uint64_t multiply_adds = 0;
    std::vector<Loop> loops{};
  };

  double now() const { return clock_.seconds(); }
  const std::vector<Operation>& operations() const { return operations_; }

  // Forgets the last step.
  void begin_step(std::string_view first_operation) {
    operations_.assign(1, {first_operation, kNoLayer, now()});
  }
  // Ends the operation under way, and begins the next.
  void enter(std::string_view name, int layer) {
    const double time = operations_.back().end = now();
    operations_.push_back({name, layer, time});
  }
  void end_step() { operations_.back().end = now(); }

  void add_work(uint64_t bytes, uint64_t multiply_adds) {
    operations_.back().bytes += bytes;
    operations_.back().multiply_adds += multiply_adds;
  }
  Loop& add_loop(int tasks) {
    return operations_.back().loops.emplace_back(Loop{now(), 0, std::vector<Task>(tasks)});
  }

 private:
  Stopwatch clock_;
  std::vector<Operation> operations_;
};

}  // namespace lockstep
