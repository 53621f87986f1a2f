# What programs rely on in the shared library. tests/e2e/test_compatibility.py checks the rest.

add_test(NAME compat.TheLibraryExportsItsApiAndNothingElse
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-exports $<TARGET_FILE:lockstep_api>)

add_executable(client ../outside/client.cc)
lockstep_configure(client)
lockstep_compile_quickly(client)
target_link_libraries(client PRIVATE Lockstep::lockstep)
add_test(NAME compat.AProgramWrittenForTheFirstReleaseRuns COMMAND client ${Lockstep_DEMO_MODEL})
