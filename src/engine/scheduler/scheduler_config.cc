#include "engine/scheduler/scheduler_config.h"

#include "cache/prefix_cache.h"

namespace lockstep {

PerPool<int> SchedulerConfig::pool_pages() const {
  const WorkingSet working = {max_sequences, max_rows, lookahead};
  PerPool<int> pages{};
  for (const PoolId id : kPoolIds) {
    pages[id] = id == kHistoryPool
                    ? history_pages
                    : working.pages(pools[id]) +
                          restore_points * PrefixCache::restore_point_pages(pools[id]);
  }
  return pages;
}

}  // namespace lockstep
