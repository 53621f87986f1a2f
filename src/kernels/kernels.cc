#include "kernels/kernels.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <string>

#include "base/error.h"

namespace lockstep {

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
const Kernels& kernels_with_i8mm();
}  // namespace neon

namespace {

std::vector<const Kernels*> supported_tables() {
  std::vector<const Kernels*> tables = {&portable::kKernels};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return tables;
  tables.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    tables.push_back(&avx512::kKernels);
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return tables;
  const bool i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  tables.push_back(i8mm ? &neon::kernels_with_i8mm() : &neon::kKernels);
#endif
  return tables;
}

}  // namespace

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
  for (const Kernels* table : supported_tables()) isas.push_back(table->isa);
  return isas;
}

const Kernels& kernels_for(Isa isa) {
  const std::vector<const Kernels*> tables = supported_tables();
  if (isa == Isa::kAuto) return *tables.back();
  std::string choices = "auto";
  for (const Kernels* table : tables) {
    if (table->isa == isa) return *table;
    choices += fmt::format(", {}", name_of(table->isa));
  }
  fail("--isa {} cannot run on this CPU with this build. Choose one of: {}.", name_of(isa),
       choices);
}

}  // namespace lockstep
