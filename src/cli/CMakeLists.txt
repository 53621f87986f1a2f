lockstep_library(cli
  SOURCES arguments.cc bench.cc chat.cc common.cc generate.cc inspect.cc launcher.cc line_editor.cc logits.cc
          on_ranks.cc serve.cc synth.cc terminal.cc tokenize.cc verify.cc
  USES lockstep_engine lockstep_server PkgConfig::libedit)
find_package(CLI11 REQUIRED)
target_link_libraries(lockstep_cli PRIVATE CLI11::CLI11)
target_compile_definitions(lockstep_cli PRIVATE
  LOCKSTEP_DEMO_MODEL="${PROJECT_SOURCE_DIR}/models/demo")
lockstep_compile_quickly(lockstep_cli)

add_executable(lockstep main.cc)
lockstep_configure(lockstep)
target_link_libraries(lockstep PRIVATE lockstep_cli)
set_target_properties(lockstep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
