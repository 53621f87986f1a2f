lockstep_test(parallel
  SOURCES
    exchange_test.cc failure_test.cc long_context_test.cc output_path_test.cc
    placement_test.cc whole_model_test.cc
  USES lockstep_diagnostics)
