# A project of its own, which .ci/check-arm cross-compiles: the engine from tokens to tokens, and the
# kernels' tests. It needs no library built for Arm; the compiler finds the host's headers.
cmake_minimum_required(VERSION 3.22)
project(LockstepOnArm LANGUAGES CXX)

get_filename_component(root ../.. ABSOLUTE)
set(PROJECT_SOURCE_DIR ${root})
include(${root}/cmake/Targets.cmake)

set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# Functions that nothing calls may refer to what is left out.
add_compile_options(-ffunction-sections -fdata-sections -Wno-psabi)
add_link_options(-Wl,--gc-sections)

# folder(NAME LEFT_OUT) is lockstep_NAME without the sources that match the expression.
function(folder name left_out)
  file(GLOB sources CONFIGURE_DEPENDS ${root}/src/${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/(${left_out})\\.cc$")
  add_library(lockstep_${name} STATIC ${sources})
  lockstep_configure(lockstep_${name})
endfunction()

folder(base "hash|log|topology")
add_subdirectory(${root}/src/kernels kernels)
folder(checkpoint "locate|synth[a-z_]*")
folder(cache "")
folder(parallel "mpi_[a-z_]*|watchdog")
folder(model "")
folder(engine "benchmark|choice|engine|follower|front_end|guard[a-z_]*|long_text|machine_limits|perplexity|ranks|stream")
target_compile_definitions(lockstep_engine PRIVATE LOCKSTEP_VERSION="")
target_compile_definitions(lockstep_checkpoint PRIVATE XXH_INLINE_ALL)

# Without optimisation this keeps a copy of fmt's functions, which all other units link to.
add_library(stand_ins OBJECT stand_ins.cc)
target_compile_definitions(stand_ins PRIVATE FMT_HEADER_ONLY XXH_INLINE_ALL)

add_executable(run_model run_model.cc)
target_link_libraries(run_model stand_ins lockstep_engine lockstep_model lockstep_parallel
                      lockstep_cache lockstep_checkpoint lockstep_kernels)

set(googletest /usr/src/googletest/googletest)
add_library(googletest STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(googletest PRIVATE ${googletest})

file(GLOB kernel_tests CONFIGURE_DEPENDS ${root}/tests/kernels/*.cc)
add_executable(kernels_test ${kernel_tests})
target_include_directories(kernels_test PRIVATE ${root}/tests)
target_link_libraries(kernels_test stand_ins lockstep_kernels googletest)

foreach(target stand_ins run_model kernels_test)
  lockstep_configure(${target})
endforeach()
# Whatever computes with floats for the model keeps the release's optimisation.
foreach(target stand_ins run_model googletest)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
foreach(target kernels_test lockstep_checkpoint lockstep_cache lockstep_parallel)
  lockstep_compile_quickly(${target})
endforeach()
