#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "base/timeline.h"

namespace lockstep {

// Runs the tasks of one loop at a time on pinned threads, of which the caller is number 0.
// A loop ends when its tasks are done, not when every thread has shown up, so a thread without a
// core delays nobody. A worker that has proved slow leaves a loop's last tasks to the others.
class ThreadPool {
 public:
  // In a rehearsal work is cut for all the threads, but the caller does it alone. Its timeline
  // shows how a larger machine would share the work.
  enum class Mode { kWork, kRehearse };

  explicit ThreadPool(int threads, Mode mode = Mode::kWork);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  // Pins the calling thread to the core that the workers leave free for it.
  void pin_caller() const;

  // Calls body(task, thread) for every task below `tasks`, starting them roughly in order. After an
  // exception no more are started, and it is rethrown. A lone task is a plain call, and may run a
  // loop itself. Allocates nothing, but for a timeline.
  template <typename Body>
  void run(int tasks, const Body& body) {
    if (tasks == 1 || (threads_ == 1 && timeline_ == nullptr)) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
    } else if (tasks > 0) {
      run_loop({tasks, &body, [](const void* erased, int task, int thread) {
                  (*static_cast<const Body*>(erased))(task, thread);
                }});
    }
  }

  // Null stops the recording. The next two do nothing without one.
  void record_to(Timeline* timeline) { timeline_ = timeline; }
  void enter(std::string_view operation, int layer = Timeline::kNoLayer) {
    if (timeline_ != nullptr) timeline_->enter(operation, layer);
  }
  void add_work(uint64_t bytes, uint64_t multiply_adds) {
    if (timeline_ != nullptr) timeline_->add_work(bytes, multiply_adds);
  }

 private:
  struct Loop {
    int tasks = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int task, int thread) = nullptr;
    Timeline::Loop* record = nullptr;
  };
  // Of q queues, number i hands out tasks i, i + q, i + 2q...
  struct alignas(64) Queue {
    std::atomic<int> unclaimed{0};
  };

  // How fast a worker is, from its share of the recent long loops.
  class Pace {
   public:
    void record(int done, int tasks, int threads);
    // The others finish so many tasks before this worker would finish one.
    int tasks_to_leave(int threads) const;

   private:
    float share_ = 1;  // 1 is the mean of the threads
  };

  int tasks_in(int queue) const;
  void run_loop(const Loop& loop);
  void run_task(int task, int thread);
  // The caller has no pace: it takes whatever is left.
  void take_tasks(int thread, Pace* pace);
  void work(int thread);
  void stop();
  // Spins briefly, then sleeps, until `value` is no longer `seen`.
  void await_change(const std::atomic<int>& value, int seen) const;

  const int threads_;
  const bool oversubscribed_;
  Timeline* timeline_ = nullptr;
  std::vector<Queue> queues_;
  Loop loop_;
  alignas(64) std::atomic<int> generation_{0};
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<bool> stopping_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace lockstep
