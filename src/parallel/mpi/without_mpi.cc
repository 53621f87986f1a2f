// Takes the place of this folder's other sources in a build without MPI.

#include "base/error.h"
#include "parallel/mpi/mpi_group.h"

namespace lockstep {

bool built_with_mpi() { return false; }

void require_mpi() {
  fail(
      "several ranks need MPI, and this Lockstep was built without it. Run one process, without "
      "--tp or mpirun; or install libopenmpi-dev and openmpi-bin, and build again without "
      "CMAKE_DISABLE_FIND_PACKAGE_MPI.");
}

std::unique_ptr<RankGroup> join_mpi_group() {
  require_mpi();
  return nullptr;
}

}  // namespace lockstep
