lockstep_test(backend
  SOURCES matmul_queue_test.cc real_slices_test.cc selection_test.cc
  USES lockstep_backend)
