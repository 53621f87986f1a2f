#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/checkpoint.h"

namespace lockstep {

// A GGUF file, or the set that it is a part of, with the drafter in `draft_model`. If that is
// empty, the drafter is one that lies beside the file and fits.
std::unique_ptr<const Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path,
                                                       const std::filesystem::path& draft_model);

// Reads only the first part's header.
ModelTexts read_gguf_texts(const std::filesystem::path& path);

}  // namespace lockstep
