lockstep_library(checkpoint
  SOURCES
    checkpoint.cc config.cc download.cc identity.cc layout.cc locate.cc safetensors.cc settings.cc
    shards.cc synth.cc synth_config.cc synth_folder.cc synth_presets.cc synth_tokenizer.cc
    synth_weights.cc
  USES lockstep_base)

# Apart, so that what only reads headers does not wait for the kernels to compile.
lockstep_library(loading
  SOURCES direct_file.cc disk_probe.cc expert_reader.cc expert_store.cc packing.cc
  USES lockstep_checkpoint lockstep_kernels)
