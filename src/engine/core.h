#pragma once

#include <mutex>

#include "engine/draft_policy.h"
#include "engine/executor.h"
#include "engine/loaded_model.h"
#include "engine/scheduler.h"

namespace lockstep {

// How work is arranged over loaded weights. Nothing in it changes a result.
struct Arrangement {
  Sizing sizing;
  int threads = 1;
  Isa isa = Isa::kAuto;
  std::filesystem::path cache_dir{};
  // For a folder that no other model will see; spares reading every shard.
  std::optional<Digest> cache_identity{};

  // The one that the model's options and memory plan give.
  static Arrangement planned(const LoadedModel& model);
};

// A scheduler and an executor with their caches. It has no thread of its own and knows no text.
class Core {
 public:
  Core(LoadedModel& model, const Arrangement& arrangement);

  void add(std::shared_ptr<Sequence> sequence) { scheduler_.add(std::move(sequence)); }
  bool idle() const { return scheduler_.idle(); }
  void step();
  void run_until_idle();
  // Ends every sequence.
  void end_all(Finish finish, const std::string& detail);

  // The only method that another thread may call.
  Statistics statistics() const;

  ThreadPool& pool() { return pool_; }
  Executor& executor() { return executor_; }
  const Scheduler& scheduler() const { return scheduler_; }

 private:
  PrefixCache::Disk open_disk(LoadedModel& model, const Arrangement& arrangement);
  void account_time(const Step& step, double seconds);
  void publish();

  const Sizing sizing_;
  const ExpertStore& experts_;
  Arena arena_;
  ThreadPool pool_;
  KvCache cache_;
  Executor executor_;
  std::unique_ptr<PageStore> store_;
  Scheduler scheduler_;
  DraftPolicy policy_;
  double prefill_seconds_ = 0;
  double decode_seconds_ = 0;
  mutable std::mutex statistics_mutex_;
  Statistics statistics_;
};

}  // namespace lockstep
