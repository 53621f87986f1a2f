#include "model/model.h"

#include "model/v4/v4_weights.h"

namespace lockstep {

std::unique_ptr<ModelWeights> lay_out_model(const Config& config, Precision precision,
                                            WeightLoader& loader, Arena& arena) {
  return std::make_unique<V4Weights>(config, precision, loader, arena);
}

}  // namespace lockstep
