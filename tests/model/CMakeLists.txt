lockstep_test(model
  SOURCES products_test.cc real_slices_test.cc selection_test.cc
  USES lockstep_model)
