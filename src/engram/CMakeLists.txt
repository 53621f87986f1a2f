lockstep_library(engram
  SOURCES
    hash.cc multipliers.cc read_queue.cc row_cache.cc row_format.cc row_index.cc row_reader.cc
    rows.cc tables.cc token_map.cc
  USES lockstep_base lockstep_formats PkgConfig::utf8proc)
