lockstep_library(base
  SOURCES arena.cc exact_math.cc file.cc hash.cc json.cc log.cc private_folder.cc sizes.cc
          system_limits.cc temporary_folder.cc
          thread_pool.cc topology.cc
  USES fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog
       OpenSSL::Crypto PkgConfig::hwloc PkgConfig::xxhash Threads::Threads)
