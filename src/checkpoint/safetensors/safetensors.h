#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace lockstep {

enum class DType { kF32, kBf16, kE4m3, kE8m0, kI8, kI32, kI64, kOther };

// The type as a header spells it, such as "F8_E4M3".
std::string_view type_name(DType type);
// As in "[4, 128]".
std::string format_shape(std::span<const int64_t> shape);
// The length of a tensor of any type but kOther.
uint64_t tensor_bytes(DType type, std::span<const int64_t> shape);

// Where one tensor lies. It may start at any byte of its file.
struct Tensor {
  std::string name;
  DType type = DType::kOther;
  std::vector<int64_t> shape;
  std::shared_ptr<const File> file;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;
  std::string_view declared_type = {};  // the header's spelling, which names a kOther too

  // Fills `out` from byte `from` of the tensor.
  void read(uint64_t from, std::span<std::byte> out) const;
  // The whole of an F32 or BF16 tensor.
  std::vector<float> read_floats() const;
  // The whole of an I32 or I64 tensor.
  std::vector<int64_t> read_integers() const;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// Reads and checks a file's header against the file's length. Reads no tensor data.
TensorMap read_safetensors(const std::filesystem::path& path);

// Creates a file at its full length with the given names, types and shapes, in that order, and
// returns the tensors with their file and offsets. What the caller does not write stays a hole.
std::vector<Tensor> create_safetensors(const std::filesystem::path& path,
                                       std::vector<Tensor> tensors);

}  // namespace lockstep
