lockstep_library(checkpoint
  SOURCES
    checkpoint.cc config.cc config_v41.cc download.cc identity.cc locate.cc origins.cc
    gguf/gguf_checkpoint.cc gguf/gguf_config.cc gguf/gguf_drafter.cc gguf/gguf_file.cc
    gguf/gguf_names.cc gguf/gguf_search.cc gguf/gguf_set.cc gguf/gguf_texts.cc gguf/gguf_weights.cc
    gguf/gguf_early_v41.cc pre_tokenizer_json.cc
    packing.cc settings.cc safetensors/layout.cc safetensors/safetensors.cc
    safetensors/safetensors_checkpoint.cc safetensors/shards.cc
    safetensors/foreign.cc safetensors/implied_checkpoint.cc
  USES lockstep_base lockstep_kernels)
