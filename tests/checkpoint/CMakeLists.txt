lockstep_test(checkpoint
  SOURCES
    checkpoint_test.cc config_test.cc config_v41_test.cc expert_store_test.cc identity_test.cc
    locate_test.cc official_files_test.cc origins_test.cc packing_test.cc safetensors_test.cc
    synth_test.cc v41_files_test.cc
  USES lockstep_diagnostics)

add_executable(write_synthetic write_synthetic_main.cc)
lockstep_configure(write_synthetic)
target_link_libraries(write_synthetic PRIVATE lockstep_diagnostics)
