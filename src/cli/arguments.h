#pragma once

namespace lockstep {

// Parses the command line and runs its command. Returns the exit status; throws what the command
// does.
int run_command_line(int argc, const char* const* argv);

}  // namespace lockstep
