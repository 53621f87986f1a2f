lockstep_library(backend
  SOURCES
    cache_spec.cc rotary.cc
    cpu/attention_heads.cc cpu/cpu_backend.cc cpu/cpu_batch.cc cpu/cpu_weights.cc
    cpu/epilogue_queue.cc cpu/expert_waves.cc cpu/head.cc cpu/hyper_connection.cc cpu/index_job.cc
    cpu/indexer.cc cpu/matmul.cc cpu/matmul_queue.cc cpu/moe.cc cpu/output_path.cc
    cpu/route_guesser.cc cpu/router.cc cpu/row_ops.cc cpu/selection.cc
    experts/direct_file.cc experts/expert_reader.cc experts/expert_store.cc
  USES lockstep_cache lockstep_checkpoint lockstep_parallel)
