# Lockstep::lockstep, the target that programs link. It gives them the public headers and C++20, and
# nothing else of this build.

if(PROJECT_IS_TOP_LEVEL)
  # The installed library is shared, so that its users need none of its dependencies' -dev packages.
  # The engine's folder implements the whole interface.
  add_library(lockstep_api SHARED $<TARGET_OBJECTS:lockstep_engine>)
  target_link_libraries(lockstep_api PRIVATE lockstep_engine)
  set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  target_link_options(lockstep_api PRIVATE LINKER:--version-script=${exports})
  set_target_properties(lockstep_api PROPERTIES LINK_DEPENDS ${exports}
    OUTPUT_NAME lockstep EXPORT_NAME lockstep LINKER_LANGUAGE CXX
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
else()
  # A parent project links the folders' static libraries, and so has nothing of ours to install.
  add_library(lockstep_api INTERFACE)
  target_link_libraries(lockstep_api INTERFACE $<LINK_ONLY:lockstep_engine>)
endif()
target_compile_features(lockstep_api INTERFACE cxx_std_20)
target_include_directories(lockstep_api INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
add_library(Lockstep::lockstep ALIAS lockstep_api)

# The installed package sets it too.
set(Lockstep_DEMO_MODEL ${PROJECT_SOURCE_DIR}/models/demo CACHE INTERNAL "The demo model's folder")
