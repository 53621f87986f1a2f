#include "cli/version.h"

#include <fmt/format.h>

#include "kernels/kernels.h"
#include "parallel/mpi/mpi_group.h"

namespace lockstep {

std::string describe_version() {
  std::string isas;
  for (const Isa isa : supported_isas())
    isas += fmt::format("{}{}", isas.empty() ? "" : ", ", name_of(isa));
  return fmt::format(
      "lockstep {} ({})\nBuilt with {}{}\nInstruction sets on this CPU: {}; auto picks {}",
      LOCKSTEP_VERSION, kSourceCommit, kCompiler, built_with_mpi() ? "" : ", without MPI", isas,
      name_of(kernels_for(Isa::kAuto).isa));
}

}  // namespace lockstep
