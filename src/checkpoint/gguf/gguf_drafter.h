#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_weights.h"

namespace lockstep {

// An MTP block or the stages of DSpark, in a GGUF file of their own.
struct GgufDrafter {
  // Refuses a file that does not fit `trunk`.
  GgufDrafter(const std::filesystem::path& path, const Config& trunk);
  GgufDrafter(const GgufDrafter&) = delete;

  const GgufSet set;
  const Config config;  // the trunk's, with this drafter
  const GgufWeights weights;
};

// `trunk` may be of any container. A drafter of its own is left unused.
std::unique_ptr<const Checkpoint> with_drafter(std::unique_ptr<const Checkpoint> trunk,
                                               std::unique_ptr<const GgufDrafter> drafter);

}  // namespace lockstep
