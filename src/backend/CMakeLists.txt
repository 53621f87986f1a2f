lockstep_library(backend
  SOURCES
    cache_spec.cc rotary.cc
    cpu/cpu_backend.cc cpu/cpu_batch.cc cpu/cpu_weights.cc cpu/head.cc cpu/hyper_connection.cc
    cpu/row_ops.cc
    cpu/attention/attention_heads.cc cpu/attention/index_job.cc cpu/attention/indexer.cc
    cpu/attention/output_path.cc cpu/attention/selection.cc
    cpu/matmul/epilogue_queue.cc cpu/matmul/matmul.cc cpu/matmul/matmul_queue.cc
    cpu/moe/expert_waves.cc cpu/moe/moe.cc cpu/moe/route_guesser.cc cpu/moe/router.cc
    experts/direct_file.cc experts/expert_reader.cc experts/expert_store.cc
  USES lockstep_cache lockstep_checkpoint lockstep_parallel)
