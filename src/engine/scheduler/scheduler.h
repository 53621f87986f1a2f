#pragma once

#include <deque>

#include "engine/scheduler/cone_policy.h"
#include "engine/scheduler/scheduler_config.h"
#include "engine/scheduler/sequence.h"
#include "lockstep/engine.h"

namespace lockstep {

// Decides what each step computes, and keeps the books on sequences and pages. It sees no tensor.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerConfig& config, PrefixCache::Disk disk = {});

  void add(std::shared_ptr<Sequence> sequence);
  bool idle() const { return running_.empty() && waiting_.empty() && !prefixes_.has_backlog(); }
  int running() const { return static_cast<int>(running_.size()); }

  // The next step. Follow it with complete() or end_running(). If it is empty and the scheduler is
  // not idle, all that is left waits for the disk.
  Step schedule(int draft_depth);
  void complete(const Step& step);
  void end_running(Finish finish, const std::string& detail);
  void end_waiting(Finish finish, const std::string& detail);
  // Lets the sequences pass on what the calls above gave them.
  void deliver();

  Statistics statistics() const;
  // Throws unless the page accounts balance.
  void audit() const;

 private:
  using Handle = std::shared_ptr<Sequence>;

  void drop_cancelled();
  bool cover_history(Sequence& sequence, int end);
  bool grow_running();
  void admit();
  Handle next_to_admit();
  bool awaits_running(const Sequence& sequence) const;
  void restore(const Handle& sequence);
  void start(Sequence& sequence);
  void share_rows();
  void fill_item(Sequence& sequence, StepItem& item, int draft_depth);
  void take_tokens(Sequence& sequence, const StepItem& item);
  void release(Sequence& sequence);
  void end(const Handle& sequence, Finish finish, const std::string& detail);

  const SchedulerConfig config_;
  PagePools pools_;
  PrefixCache prefixes_;
  const ConePolicy cones_;
  std::vector<Handle> running_;  // oldest first; items_[i] belongs to running_[i]
  std::deque<Handle> waiting_;
  // The one in `waiting_` whose prefix is being read from the disk. It has its history pages
  // already, and a place among the running is kept for it.
  Handle loading_;
  std::vector<StepItem> items_;
  std::vector<Handle> to_deliver_;
  Statistics statistics_;
};

}  // namespace lockstep
