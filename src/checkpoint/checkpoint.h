#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/safetensors/safetensors.h"

namespace lockstep {

// A matrix [rows, cols] as stored. By the weight's type:
//   kE4m3        `scale` has one E8M0 or F32 per tile of 128 x 128
//   kI8          two FP4 values a byte; `scale` has one E8M0 per 32 columns of a row
//   kBf16, kF32  no scale
struct StoredMatrix {
  const Tensor* weight = nullptr;
  const Tensor* scale = nullptr;
  int rows = 0;
  int cols = 0;
};

// A folder in the official format whose names, types, shapes and file lengths agree with its
// config.
class Checkpoint {
 public:
  // Checks everything that the headers can tell. Reads no weight.
  explicit Checkpoint(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  // Its drafter is kNone when the files hold no `mtp.` tensor.
  const Config& config() const { return config_; }
  // Without those of a vision tower.
  const TensorMap& tensors() const { return tensors_; }

  const Tensor& tensor(std::string_view name) const;
  // `name` is without ".weight", as in "layers.0.attn.wq_a" or "layers.0.hc_attn_fn".
  StoredMatrix matrix(std::string_view name) const;
  // A hash layer's tid2eid, [vocab_size, experts_per_token], with every id checked.
  std::vector<int32_t> read_hash_routes(int layer) const;

 private:
  std::filesystem::path folder_;
  Config config_;
  TensorMap tensors_;
};

}  // namespace lockstep
