# The settings that every target of the project shares.
function(lockstep_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  # A fused multiply-add that the compiler chose would change bits between instruction sets.
  target_compile_options(${target} PRIVATE
    -ffp-contract=off -fno-fast-math -fno-math-errno -Wall -Wextra -Wshadow)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # It takes a reference into a JsonDocument for one into the temporary field that returned it.
    target_compile_options(${target} PRIVATE -Wno-dangling-reference)
  endif()
  if(NOT PROJECT_IS_TOP_LEVEL)
    # A parent that names no build type would get kernels too slow to use.
    target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>)
  endif()
  if(LOCKSTEP_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(LOCKSTEP_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${LOCKSTEP_SANITIZE})
  endif()
endfunction()

# For code that is never hot. It compiles much sooner with little optimisation, above all under the
# sanitizers.
function(lockstep_compile_quickly target)
  if(LOCKSTEP_SANITIZE)
    target_compile_options(${target} PRIVATE -O0)
  else()
    target_compile_options(${target} PRIVATE -O1)
  endif()
endfunction()

# lockstep_library(NAME SOURCES ... USES ...) makes lockstep_NAME from one folder of src/.
function(lockstep_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(lockstep_${name} STATIC ${ARG_SOURCES})
  lockstep_configure(lockstep_${name})
  target_link_libraries(lockstep_${name} PUBLIC ${ARG_USES})
endfunction()
