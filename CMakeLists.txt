cmake_minimum_required(VERSION 3.22)
project(Lockstep VERSION 0.2.0 LANGUAGES CXX)

option(LOCKSTEP_BUILD_TESTS "Build the tests" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(GNUInstallDirs)
endif()
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json 3.10 REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
# Only several ranks need it.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)

# Each folder uses only those before it.
set(LOCKSTEP_FOLDERS base formats kernels checkpoint engram text cache parallel backend model engine diagnostics server cli)
if(NOT PROJECT_IS_TOP_LEVEL)
  # A parent project gets the library alone.
  list(REMOVE_ITEM LOCKSTEP_FOLDERS diagnostics server cli)
endif()
foreach(folder IN LISTS LOCKSTEP_FOLDERS)
  add_subdirectory(src/${folder})
endforeach()
include(cmake/Library.cmake)
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

add_subdirectory(examples)
include(cmake/Install.cmake)

if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
