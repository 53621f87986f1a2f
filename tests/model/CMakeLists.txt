lockstep_test(model
  SOURCES matmul_queue_test.cc real_slices_test.cc selection_test.cc
  USES lockstep_model)
