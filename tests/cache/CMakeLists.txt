lockstep_test(cache
  SOURCES
    counted_new.cc disk_cache_test.cc pages_test.cc step_plan_test.cc
  USES lockstep_cache)
