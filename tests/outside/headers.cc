// A user gets the public headers, and none of Lockstep's own headers or macros.

#include <lockstep/engine.h>
#include <lockstep/ranks.h>

#if __has_include("engine/core.h") || defined(LOCKSTEP_VERSION) || defined(SPDLOG_COMPILED_LIB)
#error "Lockstep::lockstep passes on more than its interface"
#endif

// Makes the linker look for the part of the library that reply.cc does not use.
int count_ranks() { return lockstep::Ranks().size(); }
