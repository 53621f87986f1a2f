lockstep_library(cache
  SOURCES
    disk_cache.cc entry_file.cc entry_folder.cc pages.cc prefix_cache.cc step_plan.cc
  USES lockstep_base)
