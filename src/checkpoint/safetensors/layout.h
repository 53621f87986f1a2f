#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/stored.h"

namespace lockstep {

// Which types a tensor may have.
enum class TensorKind {
  kMatrix,  // FP8 or FP4 with a scale, BF16 or F32
  kFloats,  // BF16 or F32
  kRoutes,  // I64 or I32
  kTable,   // Engram's: FP8 with an E8M0 scale for each 32 columns of a row
};

// A tensor that a Config implies. A matrix's scale is not listed, since it follows from the type.
struct TensorSpec {
  std::string name;
  TensorKind kind = TensorKind::kFloats;
  DType official_type = DType::kF32;
  std::vector<int64_t> shape;  // in values, so twice as wide as FP4 is stored
  int expert = -1;             // the routed expert that it belongs to
};

// The official files have a shard for the embedding, one for each layer, one for the head, one for
// each drafter block and one for each Engram layer. Together they list every tensor of the model.
// V4.1's first shard, which is all for images, is not counted.
int shard_count(const Config& config);
std::vector<TensorSpec> shard_layout(const Config& config, int shard);

// How a tensor of `shape` values is stored as `type`. Only FP8 and FP4 have a scale.
bool has_scale(DType type);
ScaleTile scale_tile(Architecture architecture, std::string_view weight_name, DType type);
std::string scale_name(std::string_view weight_name);
std::vector<int64_t> stored_shape(std::vector<int64_t> shape, DType type);
std::vector<int64_t> scale_shape(const std::vector<int64_t>& shape, ScaleTile tile);

}  // namespace lockstep
