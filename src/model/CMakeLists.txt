lockstep_library(model
  SOURCES
    attention.cc attention_heads.cc compressor.cc dspark.cc epilogue_queue.cc expert_waves.cc
    head.cc hyper_connection.cc indexer.cc kv_cache.cc layers.cc matmul_queue.cc model.cc moe.cc
    mtp.cc output_path.cc pass.cc rotary.cc router.cc selection.cc weights.cc
  USES lockstep_backend)
