#include "engine/core.h"

#include "cache/disk_cache.h"

namespace lockstep {

Arrangement Arrangement::planned(const LoadedModel& model) {
  return {model.plan.sizing, model.plan.threads, model.options.isa, model.options.cache_dir};
}

Core::Core(LoadedModel& model, const Arrangement& arrangement)
    : sizing_(arrangement.sizing),
      experts_(model.weights().experts),
      pool_(arrangement.threads),
      cache_(CacheLayout(model.config(), model.options.precision), sizing_.pool_pages(), arena_),
      executor_(model.weights(), cache_, {kernels_for(arrangement.isa), pool_}, sizing_,
                arrangement.threads, arena_),
      scheduler_(sizing_, open_disk(model, arrangement)),
      policy_(sizing_.max_depth, sizing_.max_sequences) {}

PrefixCache::Disk Core::open_disk(LoadedModel& model, const Arrangement& arrangement) {
  if (arrangement.cache_dir.empty() || !sizing_.prefix_caching) return {};
  const Digest identity = arrangement.cache_identity ? *arrangement.cache_identity
                                                     : model.cache_identity(arrangement.cache_dir);
  store_ =
      std::make_unique<DiskCache>(arrangement.cache_dir, model.options.cache_dir_size, identity);
  const CacheLayout& layout = cache_.layout();
  const PerKind<size_t> in_use =
      sizing_.max_depth > 0 ? layout.page_bytes : layout.trunk_page_bytes;
  return {store_.get(), [this, in_use](PageKind kind, int32_t page) {
            return cache_.page(kind, page).first(in_use[kind]);
          }};
}

void Core::step() {
  const int depth =
      sizing_.adaptive_depth ? policy_.choose(scheduler_.running()) : sizing_.max_depth;
  const Step step = scheduler_.schedule(depth);
  if (!step.items.empty()) {
    try {
      const Stopwatch stopwatch;
      executor_.run(step);
      account_time(step, stopwatch.seconds());
      scheduler_.complete(step);
    } catch (const Error& error) {
      // A shard could not be read. Nothing of this step has been kept.
      scheduler_.end_running(Finish::kError, error.what());
    }
  }
  publish();
}

void Core::run_until_idle() {
  while (!idle()) step();
}

void Core::end_all(Finish finish, const std::string& detail) {
  scheduler_.end_running(finish, detail);
  scheduler_.end_waiting(finish, detail);
  publish();
}

void Core::account_time(const Step& step, double seconds) {
  policy_.record(step, seconds);
  int rows = 0;
  int decode_rows = 0;
  for (const StepItem& item : step.items) {
    rows += item.rows;
    if (item.decodes()) decode_rows += item.rows;
  }
  decode_seconds_ += seconds * decode_rows / rows;
  prefill_seconds_ += seconds * (rows - decode_rows) / rows;
}

// The statistics first, so that whoever has read an output finds it counted.
void Core::publish() {
  {
    const std::lock_guard lock(statistics_mutex_);
    statistics_ = scheduler_.statistics();
    statistics_.prefill_seconds = prefill_seconds_;
    statistics_.decode_seconds = decode_seconds_;
    statistics_.experts_read_from_disk = experts_.disk_reads();
  }
  scheduler_.deliver();
}

Statistics Core::statistics() const {
  const std::lock_guard lock(statistics_mutex_);
  return statistics_;
}

}  // namespace lockstep
