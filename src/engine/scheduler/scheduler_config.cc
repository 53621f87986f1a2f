#include "engine/scheduler/scheduler_config.h"

#include "cache/prefix_cache.h"

namespace lockstep {

PerKind<int> SchedulerConfig::pool_pages() const {
  const WorkingSet working = {max_sequences, max_rows, window, lookahead};
  PerKind<int> pages{};
  for (const PageKind kind : kPageKinds) {
    pages[kind] =
        working.pages(kind) + restore_points * PrefixCache::restore_point_pages(kind, window);
  }
  pages[kHistoryPages] = history_pages;
  return pages;
}

}  // namespace lockstep
