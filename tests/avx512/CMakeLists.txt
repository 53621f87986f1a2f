# The kernels' tests again, with the AVX-512 table compiled through SIMDe, so that they cover it on
# any CPU with AVX2. These two sources take the place of the library's own table and choice.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h REQUIRED)

add_executable(avx512_test table.cc choice.cc $<TARGET_OBJECTS:kernels_test>)
lockstep_configure(avx512_test)
lockstep_compile_quickly(avx512_test)
set_target_properties(avx512_test PROPERTIES UNITY_BUILD OFF)
# SIMDe's multiply-add is fused only if the target's is.
set_source_files_properties(table.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-Wno-psabi")
target_include_directories(avx512_test SYSTEM PRIVATE ${SIMDE_INCLUDE_DIR})
target_link_libraries(avx512_test PRIVATE test_support lockstep_kernels)
gtest_discover_tests(avx512_test TEST_PREFIX avx512. DISCOVERY_MODE PRE_TEST)
