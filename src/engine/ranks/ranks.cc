#include "lockstep/ranks.h"

#include "base/error.h"
#include "engine/loaded_model.h"
#include "engine/ranks/commands.h"
#include "engine/ranks/worker.h"
#include "parallel/mpi/mpi_group.h"

namespace lockstep {

Ranks::Ranks() : group_(join_mpi_group()) {
  // First, because all later messages may differ between versions.
  group_->require_same("version",
                       fmt::format("{} (arithmetic {})", LOCKSTEP_VERSION, kArithmeticVersion),
                       "Install the same release on every host.");
}

Ranks::~Ranks() {
  try {
    if (rank() == 0) CommandBuffer().send(*group_, Command::kStop);
  } catch (const std::exception& error) {
    group_->abandon(error.what());
  }
}

int Ranks::rank() const { return group_->place().rank; }

int Ranks::size() const { return group_->place().ranks; }

void Ranks::follow(std::string_view model, const Options& options) {
  run_worker(*group_, model, options);
}

}  // namespace lockstep
