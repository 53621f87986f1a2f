#pragma once

// The parameters that every layer has, in a trunk or a drafter. Names follow the checkpoint's.

#include <string>

#include "backend/operations.h"
#include "backend/weight_loader.h"

namespace lockstep {

// Small matrices that decide mixtures and choices.
inline constexpr Use kDeciding = {.k_slice_cols = kSplitKCols, .keep_float = true};

struct LayerWeights {
  LayerWeights(const Config& config, int layer_number, Rope layer_rope, Field layer_window,
               WeightLoader& loader);

  int number;  // the drafter's layers follow the trunk's
  Rope rope;
  Field window;
  HcWeights attention_hc;
  Weight wq_a;
  Weight wq_b;
  Weight wkv;
  Weight wo_a;
  Weight wo_b;
  Vector q_norm;
  Vector kv_norm;
  Vector sinks;
  HcWeights ffn_hc;
  ExpertLayer ffn;
};

// `stem` is as in "layers.0.hc_attn".
HcWeights load_hyper_connection(const Config& config, const std::string& stem,
                                const std::string& norm, WeightLoader& loader);

}  // namespace lockstep
