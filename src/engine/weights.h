#pragma once

#include <memory>

#include "backend/cpu/cpu_weights.h"
#include "model/model.h"

namespace lockstep {

// One rank's weights: the back end's memory, and the model's handles to it. Making it lays them out
// in `arena` and reads nothing.
struct Weights {
  // `checkpoint` must outlive it. Without `with_drafter`, the config's drafter is kNone.
  Weights(const Checkpoint& checkpoint, Precision precision, bool with_drafter, Arena& arena,
          const Place& own = {});

  // Reads what the model looks up on the host. The Engram tables go into `arena` if it is given.
  void read_tables(const Checkpoint& checkpoint, Arena* arena);

  // What the trunk holds for a token to read, if no expert is shared with another.
  uint64_t bytes_per_token() const;

  CpuWeights cpu;
  std::unique_ptr<ModelWeights> model;
};

}  // namespace lockstep
