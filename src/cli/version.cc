#include "cli/version.h"

#include <fmt/core.h>

#include "kernels/kernels.h"

namespace lockstep {

std::string describe_version() {
  std::string isas;
  for (const Isa isa : supported_isas())
    isas += fmt::format("{}{}", isas.empty() ? "" : ", ", name_of(isa));
  return fmt::format(
      "lockstep {} ({})\nBuilt with {}\nInstruction sets on this CPU: {}; auto picks {}",
      LOCKSTEP_VERSION, kSourceCommit, kCompiler, isas, name_of(kernels_for(Isa::kAuto).isa));
}

}  // namespace lockstep
