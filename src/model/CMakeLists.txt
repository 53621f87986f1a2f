lockstep_library(model
  SOURCES attention.cc attention_heads.cc compressor.cc dspark.cc expert_waves.cc head.cc
          hyper_connection.cc indexer.cc kv_cache.cc layers.cc model.cc moe.cc mtp.cc output_path.cc pass.cc
          products.cc rotary.cc router.cc selection.cc sequels.cc weights.cc
  USES lockstep_cache lockstep_loading lockstep_parallel)
