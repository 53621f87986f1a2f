#include "model/model.h"

#include "model/v4/v4_weights.h"
#include "model/v41/v41_weights.h"

namespace lockstep {

std::unique_ptr<ModelWeights> lay_out_model(const Config& config, Precision precision,
                                            WeightLoader& loader, Arena& arena) {
  if (config.architecture == Architecture::kV41)
    return std::make_unique<V41Weights>(config, precision, loader);
  return std::make_unique<V4Weights>(config, precision, loader, arena);
}

}  // namespace lockstep
