lockstep_library(checkpoint
  SOURCES checkpoint.cc config.cc download.cc layout.cc locate.cc safetensors.cc settings.cc shards.cc
  USES lockstep_base)
