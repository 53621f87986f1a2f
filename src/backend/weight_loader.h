#pragma once

#include <cstdint>
#include <string>

#include "backend/handles.h"
#include "backend/rotary.h"
#include "formats/formats.h"

namespace lockstep {

// Short, wide matrices are cut into K slices of so many inputs, so that many cores can share them.
inline constexpr int kSplitKCols = 512;

// The fewest columns into which rows of this width can be cut without cutting a block.
constexpr int block_unit(int width) { return width % kBlockCols == 0 ? kBlockCols : width; }

// The start of a layer's tensor names. The drafter's layers follow the trunk's.
inline std::string layer_prefix(const Config& config, int number) {
  return number < config.layers ? "layers." + std::to_string(number) + "."
                                : "mtp." + std::to_string(number - config.layers) + ".";
}

// How a model will use a matrix.
struct Use {
  // Along which lines several processes may divide it.
  enum Shard {
    kWhole,        // none: its input may be known to a row's owner alone
    kOutputs,      // its input is known to everyone
    kExpertWidth,  // an expert's w1 or w3
    kGroups,       // wo_a: a run of outputs for each group of heads
    kGroupInputs,  // wo_b: a K slice for each group
  };

  Shard shard = kWhole;
  int k_slice_cols = 0;     // part of the arithmetic; 0 for one slice
  bool keep_float = false;  // no precision rounds it
};

// Lays a checkpoint's tensors out for a back end, by their official names. Nothing is read yet.
// The handles serve any number of back ends over the same weights.
class WeightLoader {
 public:
  virtual Weight matrix(const std::string& name, Use use) = 0;
  virtual Vector vector(const std::string& name) = 0;
  // For what the model reads itself. It is filled in when the others are.
  virtual const float* host_vector(const std::string& name) = 0;
  virtual Table table(const std::string& name) = 0;
  virtual Rope rope(const Rotary& rotary) = 0;
  // Of the matrices so far.
  virtual uint64_t matrix_bytes() const = 0;

 protected:
  ~WeightLoader() = default;
};

}  // namespace lockstep
