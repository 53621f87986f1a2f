# cmake -DSOURCE=DIR -DCOMPILER=TEXT -DOUTPUT=FILE -P Provenance.cmake
# Writes the C++ file that names the commit and the compiler, and FILE.d, which lists what could
# change the answer. FILE is left alone while the answer is the same.

cmake_minimum_required(VERSION 3.22)

function(ask_git answer)
  execute_process(COMMAND git --no-optional-locks ${ARGN} WORKING_DIRECTORY ${SOURCE}
    OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    set(text "")
  endif()
  string(REPLACE "\n" ";" text "${text}")
  set(${answer} "${text}" PARENT_SCOPE)
endfunction()

# `git archive` fills this in.
set(hash "$Format:%H$")
set(inputs ${CMAKE_CURRENT_LIST_FILE})
set(changes "")
# Git would also answer for an archive that was unpacked inside some other repository.
if(EXISTS ${SOURCE}/.git)
  set(compiled CMakeLists.txt cmake include src)
  ask_git(hash rev-parse HEAD)
  ask_git(changes status --porcelain --untracked-files=no -- ${compiled})
  ask_git(sources ls-files -- ${compiled})
  ask_git(branch rev-parse --symbolic-full-name HEAD)
  ask_git(heads rev-parse --git-path HEAD --git-path logs/HEAD --git-path "${branch}")
  foreach(file IN LISTS sources heads)
    cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY ${SOURCE})
    if(EXISTS ${file})
      list(APPEND inputs ${file})
    endif()
  endforeach()
endif()

set(commit "commit unknown")
if(hash MATCHES "^[0-9a-f]+$")
  string(SUBSTRING ${hash} 0 12 hash)
  set(commit "commit ${hash}")
endif()
if(NOT changes STREQUAL "")
  string(APPEND commit ", modified")
endif()

file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "cli/version.h"

const char* const lockstep::kSourceCommit = "@commit@";
const char* const lockstep::kCompiler = "@COMPILER@";
]] @ONLY)

set(rule "${OUTPUT}:" ${inputs})
list(TRANSFORM rule REPLACE "([ #])" "\\\\\\1")
list(JOIN rule " " rule)
file(WRITE ${OUTPUT}.d "${rule}\n")
