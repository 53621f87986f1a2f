lockstep_test(kernels
  SOURCES
    attention_test.cc elementwise_test.cc formats_test.cc ggml_test.cc indexer_test.cc
    matmul_test.cc pack_test.cc table_test.cc top_k_test.cc
  USES lockstep_kernels)
