#pragma once

// The parts of a config.json that only V4.1 has. `settings` is its text_config.

#include "checkpoint/config.h"
#include "checkpoint/settings.h"

namespace lockstep {

// A later release may add a mechanism that has no tensors, and only its key would show it.
void refuse_unknown_v41_keys(const Settings& settings);

// `config` has its layers, compress_ratios and index_topk.
SharingConfig read_sharing(const Settings& settings, const Config& config);

// `config` has its layers and vocab_size. EngramHash checks the counts of rows and folded ids.
EngramConfig read_engram(const Settings& settings, const Config& config);

}  // namespace lockstep
