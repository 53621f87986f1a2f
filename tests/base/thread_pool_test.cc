#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <latch>
#include <numeric>

#include "base/error.h"
#include "base/topology.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

// The last has more threads than cores, on any machine.
std::vector<int> pool_sizes() { return {1, 2, 3, default_threads() + 14}; }

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const int threads : pool_sizes()) {
    ThreadPool pool(threads);
    for (const int tasks : {0, 1, 2, threads, 5000}) {
      // Plain integers, so that the thread sanitizer checks the pool's ordering.
      std::vector<int> runs(tasks);
      std::vector<int> by_thread(threads);
      pool.run(tasks, [&](int task, int thread) {
        ++runs.at(task);
        ++by_thread.at(thread);
      });
      EXPECT_EQ(runs, std::vector(tasks, 1));
      EXPECT_EQ(std::accumulate(by_thread.begin(), by_thread.end(), 0), tasks);
    }
  }
}

// Each task waits for all the others, so this ends only if every thread takes one.
TEST(ThreadPool, WakesEveryThreadAfterIdlingAndTheCallerIsNumberZero) {
  for (const int threads : pool_sizes()) {
    ThreadPool pool(threads);
    for (int round = 0; round < 3; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      std::latch together(threads);
      std::vector<std::thread::id> ids(threads);
      pool.run(threads, [&](int /*task*/, int thread) {
        ids[thread] = std::this_thread::get_id();
        together.arrive_and_wait();
      });
      EXPECT_EQ(ids[0], std::this_thread::get_id());
      EXPECT_EQ(std::ranges::count(ids, std::thread::id()), 0);
    }
  }
}

TEST(ThreadPool, EachOfManyShortLoopsSeesTheOneBefore) {
  for (const int threads : pool_sizes()) {
    ThreadPool pool(threads);
    std::vector<int> before(7);
    std::vector<int> after(7);
    for (int loop = 0; loop < 3000; ++loop) {
      const int tasks = 2 + loop % 6;
      std::ranges::fill(after, loop + 1);
      pool.run(tasks,
               [&](int task, int /*thread*/) { after[task] += before[(task + 1) % 7] - loop + 1; });
      ASSERT_EQ(std::ranges::count(after, loop + 2), tasks) << threads << " threads, loop " << loop;
      std::ranges::fill(before, loop + 1);
    }
  }
}

TEST(ThreadPool, RethrowsAndGoesOnWorking) {
  for (const int threads : pool_sizes()) {
    ThreadPool pool(threads);
    std::atomic<int> started = 0;
    const auto throw_from = [&](int first) {
      started = 0;
      return error_of([&] {
        pool.run(1000, [&](int task, int /*thread*/) {
          ++started;
          if (task >= first) fail("task failed");
        });
      });
    };
    for (const int first : {0, 10, 999}) {
      EXPECT_EQ(throw_from(first), "task failed");
      EXPECT_LE(started, first + threads);
      EXPECT_EQ(throw_from(1000), "no error");
      EXPECT_EQ(started, 1000);
    }
  }
}

TEST(ThreadPool, ASlowedThreadGetsLittleWorkAndNoneAtALoopsEnd) {
  constexpr int kTasks = 64;
  ThreadPool pool(2);
  // The worker's one task lasts as long as all the others.
  for (int loop = 0; loop < 20; ++loop) {
    std::atomic<int> by_caller = 0;
    std::atomic<int> by_worker = 0;
    pool.run(kTasks, [&](int /*task*/, int thread) {
      if (thread == 1) ++by_worker;
      while (thread == 0 ? by_worker == 0 : by_caller < kTasks - 1) std::this_thread::yield();
      if (thread == 0) ++by_caller;
    });
    ASSERT_EQ(by_worker, 1);
  }
  for (int loop = 0; loop < 5; ++loop) {
    pool.run(4, [](int /*task*/, int thread) {
      EXPECT_EQ(thread, 0);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  // Once it has done most of some long loops, it shares short ones again.
  for (int loop = 0; loop < 20; ++loop) {
    std::atomic<int> by_worker = 0;
    pool.run(kTasks, [&](int /*task*/, int thread) {
      by_worker += thread;
      while (thread == 0 && by_worker < 3 * kTasks / 4) std::this_thread::yield();
    });
  }
  std::latch together(2);
  pool.run(2, [&](int /*task*/, int /*thread*/) { together.arrive_and_wait(); });
}

TEST(ThreadPool, StopsWhileItsThreadsAreStillStarting) {
  for (int round = 0; round < 30; ++round) EXPECT_EQ(ThreadPool(4).threads(), 4);
}

}  // namespace
}  // namespace lockstep::testing
