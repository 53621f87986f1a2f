#pragma once

// A V4.1 checkpoint's tensors, decoded by their definitions as they are used.

#include <array>
#include <cstring>
#include <map>

#include "checkpoint/safetensors/shards.h"
#include "kernels/plain_floats.h"
#include "support/plain_math.h"

namespace lockstep::testing::plain {

class Tensors {
 public:
  explicit Tensors(const std::filesystem::path& folder) : tensors_(read_shards(folder)) {
    for (int code = 0; code < 256; ++code) {
      e4m3_[code] = e4m3_value(code);
      e2m1_[code] = e2m1_value(code & 15);
      e8m0_[code] = e8m0_value(code);
    }
  }

  // The whole of a tensor in F32 or BF16.
  const Vector& floats(const std::string& name) {
    Vector& made = floats_[name];
    if (made.empty()) std::ranges::copy(tensors_.at(name).read_floats(), std::back_inserter(made));
    return made;
  }

  // `name` is without ".weight", if the tensor's has it.
  Vector row(const std::string& name, int64_t index) { return row(open(name), index); }

  // With `groups`, each run of the matrix's rows takes its own part of x.
  Vector times(const std::string& name, View x, int groups = 1) {
    const Stored& stored = open(name);
    Vector y(stored.rows);
    for (int i = 0; i < stored.rows; ++i)
      y[i] = dot(row(stored, i), part(x, i / static_cast<int>(stored.rows / groups), stored.cols));
    return y;
  }

 private:
  struct Stored {
    DType type = DType::kOther;
    int64_t rows = 0;
    int64_t cols = 0;
    int64_t scale_rows = 0;
    std::vector<uint8_t> values;
    std::vector<uint8_t> scales;
  };

  static std::vector<uint8_t> bytes_in(const Tensor& tensor) {
    std::vector<uint8_t> bytes(tensor.bytes);
    tensor.read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  const Stored& open(const std::string& name) {
    Stored& made = matrices_[name];
    if (made.rows > 0) return made;
    const Tensor& tensor = tensors_.at(tensors_.contains(name) ? name : name + ".weight");
    made = {tensor.type, tensor.shape[0],  tensor.shape[1] * (tensor.type == DType::kI8 ? 2 : 1),
            0,           bytes_in(tensor), {}};
    if (tensors_.contains(name + ".scale")) {
      made.scale_rows = tensors_.at(name + ".scale").shape[0];
      made.scales = bytes_in(tensors_.at(name + ".scale"));
    }
    return made;
  }

  Vector row(const Stored& stored, int64_t index) const {
    Vector made(stored.cols);
    const int64_t first = index * stored.cols;
    const uint8_t* values = stored.values.data();
    if (stored.scales.empty()) {
      const int size = stored.type == DType::kF32 ? 4 : 2;
      for (int64_t col = 0; col < stored.cols; ++col) {
        uint32_t bits = 0;
        for (int byte = 0; byte < size; ++byte)
          bits |= uint32_t{values[(first + col) * size + byte]} << 8 * (4 - size + byte);
        made[col] = std::bit_cast<float>(bits);
      }
      return made;
    }
    const int64_t scale_row = stored.scale_rows == stored.rows ? index : index / 32;
    const uint8_t* scales = &stored.scales[scale_row * stored.cols / 32];
    for (int64_t col = 0; col < stored.cols; ++col) {
      const int64_t at = first + col;
      made[col] =
          e8m0_[scales[col >> 5]] *
          (stored.type == DType::kI8 ? e2m1_[values[at >> 1] >> (at & 1) * 4] : e4m3_[values[at]]);
    }
    return made;
  }

  TensorMap tensors_;
  std::array<double, 256> e4m3_{};
  std::array<double, 256> e2m1_{};
  std::array<double, 256> e8m0_{};
  std::map<std::string, Vector> floats_;
  std::map<std::string, Stored> matrices_;
};

}  // namespace lockstep::testing::plain
