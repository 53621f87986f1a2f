lockstep_library(base
  SOURCES file.cc json.cc
  USES fmt::fmt nlohmann_json::nlohmann_json PkgConfig::hwloc Threads::Threads)
