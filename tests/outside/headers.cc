// A user gets the public headers, and none of Lockstep's own headers or macros.

#include <lockstep/engine.h>
#include <lockstep/ranks.h>

#if __has_include("base/error.h") || defined(LOCKSTEP_VERSION) || defined(SPDLOG_COMPILED_LIB)
#error "Lockstep::lockstep passes on more than its interface"
#endif
