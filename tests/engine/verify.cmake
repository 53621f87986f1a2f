# `lockstep verify` passes on sound programs, and fails on programs with a planted fault.

# verify_test(NAME PROGRAM -DVARIABLE=VALUE...), with the variables of run_verify.cmake.
function(verify_test name program)
  add_test(NAME engine.Verify.${name} COMMAND ${CMAKE_COMMAND}
    -DPROGRAM=$<TARGET_FILE:${program}> ${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/run_verify.cmake)
  set_tests_properties(engine.Verify.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: needs")
endfunction()

set(demo ${PROJECT_SOURCE_DIR}/models/demo)
set(shared -DSHARED=${PROJECT_SOURCE_DIR}/../shared)
set(all_pass -DFLAGS=--full -DSTATUS=0 "-DEXPECT=passed, 0 not exercised, 0 failed")
verify_test(SlowPassesOnTinyFlash lockstep ${shared} -DMODEL=oracle/tiny-flash ${all_pass})
verify_test(SlowPassesOnTinyDspark lockstep ${shared} -DMODEL=oracle/tiny-dspark ${all_pass})
verify_test(SlowPassesOnTheDemoModel lockstep -DMODEL=${demo} ${all_pass})

if(CMAKE_BUILD_TYPE STREQUAL Checked)
  return()
endif()

# The demo model with the real models' top-k. In a quick run its indexer never has to choose, as
# theirs does not, and verify must find the faults even so.
set(wide_demo ${CMAKE_CURRENT_BINARY_DIR}/wide-demo)
file(GLOB demo_files ${demo}/*)
list(FILTER demo_files EXCLUDE REGEX "/config\\.json$")
file(MAKE_DIRECTORY ${wide_demo})
foreach(file IN LISTS demo_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${wide_demo}/${name} SYMBOLIC)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${demo}/config.json)
file(READ ${demo}/config.json config)
string(JSON config SET "${config}" index_topk 512)
file(WRITE ${wide_demo}/config.json "${config}")

# Makes a program in which `sound`, a text in src/SOURCE, reads `faulty`. The linker then has no
# need of the library's own copy of that file. Its quick run must print a line that matches
# `caught`, and fail no case whose name matches `innocent`.
function(planted_fault name source sound faulty caught innocent)
  set(original ${PROJECT_SOURCE_DIR}/src/${source})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  # The changed file can stand in for one member of the library only if that is a unit of its own.
  cmake_path(GET original PARENT_PATH folder)
  set_source_files_properties(${original} DIRECTORY ${folder} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  file(READ ${original} text)
  string(FIND "${text}" "${sound}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "The fault ${name} is planted at a text that src/${source} no longer has. "
      "Move it, in tests/engine/verify.cmake. The text was: ${sound}")
  endif()
  string(REPLACE "${sound}" "${faulty}" text "${text}")
  set(changed ${CMAKE_CURRENT_BINARY_DIR}/faults/${name}.cc)
  file(CONFIGURE OUTPUT ${changed} CONTENT "#include <map>\n@text@" @ONLY)

  add_executable(fault_${name} ${changed} ${PROJECT_SOURCE_DIR}/src/cli/main.cc)
  lockstep_configure(fault_${name})
  target_compile_options(fault_${name} PRIVATE -O1)
  target_link_libraries(fault_${name} PRIVATE lockstep_cli)
  verify_test(SlowCatches${name} fault_${name} -DMODEL=${wide_demo} -DSTATUS=1
    "-DEXPECT=${caught}" "-DREFUSE=(^|\n)(${innocent}) +FAILED")
endfunction()

set(parting "FAILED[^\n]*the runs part at position")
set(without_drafts "batch|chunk-37|prefix-cache|preemption")
set(without_hits "batch|chunk-37|preemption|k1|k3")

# Only the trunk's part of a page goes to disk and back.
planted_fault(StaleDrafterState engine/engine_core.cc
  "? layout.page_bytes :" "? layout.trunk_page_bytes :"
  "k3-disk-cache +${parting} 1[2-4][0-9], draft 0, operation .draft logits"
  "prefix-cache|k1-prefix-cache|${without_hits}")

# A position that was stored a moment ago, by a draft, is not stored again.
planted_fault(RejectedDraftInACompressor model/compressor.cc
  "std::copy_n(projected_[row], size, state);" [[
  thread_local std::map<const void*, int> clocks;
  thread_local std::map<const void*, std::pair<int, int>> stored;
  const int now = ++clocks[&weights];
  auto& [position, then] = stored[state];
  if (then > 0 && position == plan.positions[row] && now - then <= 3) return;
  position = plan.positions[row];
  then = now;
  std::copy_n(projected_[row], size, state);]]
  "k1 +${parting} 1[2-5][0-9], layer [12], operation .compressor"
  "${without_drafts}")

# The sequence that has just been restored loses its indexer's pending group.
planted_fault(RestorePointWithoutTheIndexer engine/engine_core.cc
  "const Step step = scheduler_.schedule(depth);" [[
  const uint64_t cached = scheduler_.statistics().cached_tokens;
  const Step step = scheduler_.schedule(depth);
  for (const CacheLayout::Layer& layer : runner_.cache.layout().layers) {
    if (scheduler_.statistics().cached_tokens == cached) break;
    const int32_t page = step.items.back().tables[kShortStatePages].pages[0];
    std::fill_n(runner_.cache.row(layer.index_state, page * kGroupTokens),
                layer.index_state.row_bytes * kGroupTokens, std::byte{});
  }]]
  "\nprefix-cache +${parting} 131, layer 1, operation .indexer's compressor"
  "${without_hits}")

# A restore point takes no reference, so its pages are freed when their sequence moves on.
planted_fault(PageFreedWhileShared cache/prefix_cache.cc
  "for (const int32_t page : point[kind].pages) pools_[kind].share(page);" ""
  "\nprefix-cache +FAILED +page [0-9]+ of pool [0-9] has [0-9] holders but [0-9] references"
  "${without_hits}")
