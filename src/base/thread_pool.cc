#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/topology.h"

namespace lockstep {
namespace {

// Longer than the gap between two loops of a step, so that workers sleep only when idle.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int kSpinsPerYield = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : threads_(threads), oversubscribed_(threads > default_threads()) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}. Lower --threads.", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::pin_caller() const { pin_this_thread(cpus_of_thread(topology(), 0, threads_)); }

void ThreadPool::run_loop(const Loop& loop) {
  loop_ = loop;
  unfinished_ = loop.tasks;
  unclaimed_ = loop.tasks;
  ++generation_;
  generation_.notify_all();
  take_tasks(0);
  while (const int left = unfinished_) await_change(unfinished_, left);
  if (!failed_) return;
  failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks(int thread) {
  // loop_ is read only while holding a task, when it cannot be replaced.
  while (unclaimed_ > 0) {
    const int ticket = unclaimed_--;
    if (ticket <= 0) break;
    try {
      if (!failed_) loop_.call(loop_.body, loop_.tasks - ticket, thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    if (--unfinished_ == 0) unfinished_.notify_all();
  }
}

void ThreadPool::work(int thread) {
  pin_this_thread(cpus_of_thread(topology(), thread, threads_));
  for (int seen = generation_; !stopping_; seen = generation_) {
    take_tasks(thread);
    await_change(generation_, seen);
  }
}

void ThreadPool::await_change(const std::atomic<int>& value, int seen) const {
  if (!oversubscribed_) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < kSpinsPerYield; ++spin) {
        if (value != seen) return;
        relax();
      }
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
  }
  value.wait(seen);
}

}  // namespace lockstep
