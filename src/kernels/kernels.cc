#include "kernels/kernels.h"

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
