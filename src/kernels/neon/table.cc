#include <arm_neon.h>

#include "kernels/generic/prelude.h"

// GNU's assembler takes these instructions only from Armv8.2 on. But g++ inlines nothing from a
// wider target into a narrower one, so a build for a newer CPU must keep its own architecture.
#if defined(__clang__)
#define LOCKSTEP_DOTPROD "dotprod"
#define LOCKSTEP_I8MM "dotprod,i8mm"
#elif defined(__ARM_FEATURE_DOTPROD)
#define LOCKSTEP_DOTPROD "+dotprod"
#define LOCKSTEP_I8MM "+dotprod+i8mm"
#else
#define LOCKSTEP_DOTPROD "arch=armv8.2-a+dotprod"
#define LOCKSTEP_I8MM "arch=armv8.2-a+dotprod+i8mm"
#endif

LOCKSTEP_BEGIN_TARGET(LOCKSTEP_DOTPROD)
#define LOCKSTEP_ISA neon
#include "kernels/neon/vectors.h"
// The kernels, over those vectors.
#include "kernels/generic/table.h"
LOCKSTEP_END_TARGET

LOCKSTEP_BEGIN_TARGET(LOCKSTEP_I8MM)
#include "kernels/neon/paired_tiles.h"
LOCKSTEP_END_TARGET

namespace lockstep::neon {

const Kernels& kernels_with_i8mm() {
  static const Kernels table = [] {
    Kernels kernels = kKernels;
    kernels.multiply_quantized = multiply_paired;
    kernels.probe_int8 = probe_paired;
    return kernels;
  }();
  return table;
}

}  // namespace lockstep::neon
