set(tables portable/table.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND tables avx2/table.cc avx512/table.cc)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND tables neon/table.cc)
endif()

lockstep_library(kernels SOURCES kernels.cc ${tables} USES lockstep_base lockstep_formats)
# Each table compiles the same headers for another target, so no two may share a unit.
set_target_properties(lockstep_kernels PROPERTIES UNITY_BUILD OFF)
