# A project of a user's own; see ./check. It gets Lockstep with FetchContent from GIT_URL, if that is
# set, and otherwise with find_package.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES CXX)

set(own_settings "${CMAKE_BUILD_TYPE}|${CMAKE_CXX_FLAGS}")
if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Lockstep GIT_REPOSITORY ${GIT_URL} GIT_TAG HEAD)
  FetchContent_MakeAvailable(Lockstep)
else()
  find_package(Lockstep 0.1 REQUIRED)
endif()

if(NOT own_settings STREQUAL "${CMAKE_BUILD_TYPE}|${CMAKE_CXX_FLAGS}")
  message(FATAL_ERROR "Lockstep changed this project's build type or flags")
endif()
if(Boost_DIR OR CLI11_DIR OR GTest_DIR OR libedit_FOUND)
  message(FATAL_ERROR "Lockstep looked for a package that its library does not need")
endif()

add_executable(reply reply.cc headers.cc)
target_link_libraries(reply PRIVATE Lockstep::lockstep)
add_executable(client client.cc)
target_link_libraries(client PRIVATE Lockstep::lockstep)
file(WRITE ${PROJECT_BINARY_DIR}/demo-model "${Lockstep_DEMO_MODEL}")
