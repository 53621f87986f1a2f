#pragma once

#include <memory>
#include <string_view>

#include "lockstep/options.h"

namespace lockstep {

// This process's part in a run that mpirun or Slurm has started. Make one, once, before any thread.
// Rank 0 then uses an Engine whose Options::ranks is group(), and the others call follow().
class Ranks {
 public:
  // Throws Error if the ranks run different versions.
  Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  // On rank 0, lets the others go; its engine must be gone by then.
  ~Ranks();

  int rank() const;
  int size() const;
  RankGroup* group() { return group_.get(); }

  // Does this rank's share of the work until rank 0 is done. The model's files and the precision
  // must equal rank 0's; the threads, the instruction set and the memory are this rank's own.
  void follow(std::string_view model, const Options& options);

 private:
  std::unique_ptr<RankGroup> group_;
};

}  // namespace lockstep
