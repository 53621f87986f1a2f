// kernels/avx512/table.cc, with SIMDe's intrinsics in place of the CPU's.

#include "avx512/intrinsics.h"
#include "kernels/generic/prelude.h"

#define LOCKSTEP_EMULATED_AVX512
#define LOCKSTEP_UNPACK_UNROLL LOCKSTEP_NO_UNROLL
#define LOCKSTEP_ISA avx512
#include "kernels/avx512/vectors.h"
// Its own way to read code books.
#include "kernels/avx512/look_up.h"
// The kernels, over those vectors.
#include "kernels/generic/table.h"
