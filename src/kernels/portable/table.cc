#include "kernels/generic/prelude.h"

#define LOCKSTEP_ISA portable
#include "kernels/portable/vectors.h"
// The kernels, over those vectors.
#include "kernels/generic/table.h"
