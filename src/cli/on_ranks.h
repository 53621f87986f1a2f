#pragma once

#include "checkpoint/checkpoint.h"
#include "cli/commands.h"

namespace lockstep {

// Runs a command that loads a model, on the ranks that --tp or the launcher asks for. Rank 0 runs
// `command`, with the ranks in model.options; `words` is the command line, for starting them.
int run_on_ranks(ModelArguments& model, const std::vector<std::string>& words,
                 const std::function<int()>& command);

// The ranks that `serve` starts on this host: --tp, or else as many as suit its NUMA nodes.
int ranks_to_serve(const ModelArguments& model, const Checkpoint& checkpoint);

}  // namespace lockstep
