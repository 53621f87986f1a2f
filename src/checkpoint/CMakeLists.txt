lockstep_library(checkpoint
  SOURCES
    checkpoint.cc config.cc config_v41.cc download.cc identity.cc locate.cc origins.cc
    packing.cc settings.cc safetensors/layout.cc safetensors/safetensors.cc
    safetensors/safetensors_checkpoint.cc safetensors/shards.cc
  USES lockstep_base lockstep_kernels)
