#pragma once

#include <mutex>

#include "engine/draft_policy.h"
#include "engine/executor.h"
#include "engine/loaded_model.h"
#include "engine/orders.h"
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

// What every rank has: threads, caches and an executor.
struct Workshop {
  Workshop(LoadedModel& model, const Arrangement& arrangement);

  Arena arena;
  ThreadPool pool;
  KvCache cache;
  Executor executor;
};

// Rank 0's scheduler and workshop. It has no thread of its own and knows no text.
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

  ThreadPool& pool() { return workshop_.pool; }
  Executor& executor() { return workshop_.executor; }
  const Scheduler& scheduler() const { return scheduler_; }

 private:
  PrefixCache::Disk open_disk(LoadedModel& model, const Arrangement& arrangement);
  void send_page(PageKind kind, int32_t page, std::span<std::byte> bytes);
  void account_time(const Step& step, double seconds);
  void publish();

  const Sizing sizing_;
  const ExpertStore& experts_;
  RankGroup* const ranks_;
  OrderSheet orders_;
  Workshop workshop_;
  std::unique_ptr<PageStore> store_;
  Scheduler scheduler_;
  DraftPolicy policy_;
  double prefill_seconds_ = 0;
  double decode_seconds_ = 0;
  mutable std::mutex statistics_mutex_;
  Statistics statistics_;
};

}  // namespace lockstep
