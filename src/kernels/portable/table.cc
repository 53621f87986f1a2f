#include "kernels/generic/prelude.h"

// These vectors never fit registers, so unrolling would only slow the compiler.
#undef LOCKSTEP_UNROLL
#define LOCKSTEP_UNROLL
#define LOCKSTEP_UNPACK_UNROLL LOCKSTEP_NO_UNROLL

#define LOCKSTEP_ISA portable
#include "kernels/portable/vectors.h"
// The kernels, over those vectors.
#include "kernels/generic/table.h"
