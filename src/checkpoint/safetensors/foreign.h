#pragma once

#include "checkpoint/config.h"
#include "checkpoint/safetensors/safetensors.h"

namespace lockstep {

// Undoes what transformers' save_pretrained() does to the official names by default. Tensors in
// any other naming stay as they are.
void restore_official_names(TensorMap& tensors);

// Throws if the tensors are those of another tool's copy, with its kind and what to download.
void refuse_foreign_tensors(const TensorMap& tensors, const Config& config);

}  // namespace lockstep
