lockstep_library(cache
  SOURCES
    page_transfer.cc pages.cc prefix_cache.cc step_plan.cc
    disk/disk_cache.cc disk/entry_file.cc disk/entry_folder.cc
  USES lockstep_base)
