lockstep_library(checkpoint
  SOURCES
    checkpoint.cc config.cc download.cc layout.cc locate.cc safetensors.cc settings.cc shards.cc
    synth.cc synth_config.cc synth_folder.cc synth_presets.cc synth_tokenizer.cc synth_weights.cc
  USES lockstep_base)
