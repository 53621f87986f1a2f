find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_support STATIC support/files.cc)
lockstep_configure(test_support)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PRIVATE LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC lockstep_base GTest::gtest GTest::gtest_main)

# lockstep_test(NAME SOURCES ... USES ...) makes NAME_test. Its sources compile as one unit, because
# parsing GoogleTest takes most of the time; helper names must differ between a folder's files.
function(lockstep_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  lockstep_configure(${name}_test)
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  lockstep_compile_quickly(${name}_test)
  target_link_libraries(${name}_test PRIVATE test_support ${ARG_USES})
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST)
endfunction()

foreach(folder IN LISTS LOCKSTEP_FOLDERS)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

add_subdirectory(compat)
if(NOT MPI_CXX_FOUND)
  add_subdirectory(without_mpi)
endif()
if(LOCKSTEP_FUZZ)
  add_subdirectory(fuzz)
endif()
