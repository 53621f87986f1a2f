lockstep_library(backend
  SOURCES
    experts/direct_file.cc experts/expert_reader.cc experts/expert_store.cc
  USES lockstep_cache lockstep_checkpoint lockstep_parallel)
