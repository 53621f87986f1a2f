#pragma once

#include <string>

namespace lockstep {

// As in "commit 3f9c2ab71d04, modified" and "GNU 12.2.0". cmake/Provenance.cmake writes them.
extern const char* const kSourceCommit;
extern const char* const kCompiler;

// The release, the commit, the compiler, and the instruction sets that can run here.
std::string describe_version();

}  // namespace lockstep
