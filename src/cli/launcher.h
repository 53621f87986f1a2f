#pragma once

// Starting ranks on this host. The user's process stays in front: it runs mpirun, hands its own
// standard streams to rank 0 and passes signals on to it. So a terminal, a pipe and Ctrl-C behave
// as they do with one rank, which they would not through mpirun.

#include <string>
#include <vector>

namespace lockstep {

// Whether mpirun or Slurm started this process as one of several. Slurm counts only if ranks were
// asked for, because its tasks are often independent.
bool started_by_launcher(int wanted_ranks);

// Whether mpirun is on the PATH.
bool has_mpirun();

// Runs this program with `arguments` as so many ranks, and returns the exit status.
int launch_ranks(int ranks, const std::vector<std::string>& arguments);

// In a rank that launch_ranks() started: its arguments. Elsewhere none.
std::vector<std::string> launched_arguments();

// For rank 0: takes over the streams of the process that called launch_ranks(), if one did.
void attach_to_launcher();

}  // namespace lockstep
