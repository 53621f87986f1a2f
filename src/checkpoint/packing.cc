#include "checkpoint/packing.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr uint64_t kPieceBytes = 256 << 10;  // stays in a core's cache between reading and packing
constexpr int kScaleTile = 128;
constexpr uint8_t kNanScale = 0xFF;

WeightFormat stored_format(const StoredMatrix& stored) {
  switch (stored.weight->type) {
    case DType::kE4m3:
      return WeightFormat::kFp8;
    case DType::kI8:
      return WeightFormat::kFp4;
    case DType::kBf16:
      return WeightFormat::kBf16;
    default:
      return WeightFormat::kF32;
  }
}

[[noreturn]] void fail_on_nan(const Tensor& tensor) {
  fail(
      "tensor {} in {} holds a value that is not a number. The file is damaged: download it again.",
      tensor.name, tensor.file->path().string());
}

const std::byte* read_into(std::vector<std::byte>& buffer, const TensorRange& range) {
  if (range.tensor == nullptr) return nullptr;
  if (buffer.size() < range.bytes) buffer.resize(range.bytes);
  range.tensor->read(range.from, {buffer.data(), range.bytes});
  return buffer.data();
}

uint64_t bytes_per_row(const Tensor& tensor) { return tensor.bytes / tensor.shape[0]; }

// The rows of weights that share a row of scales.
int rows_per_scale(const StoredMatrix& stored) {
  return stored_format(stored) == WeightFormat::kFp8 ? kScaleTile : 1;
}

// Turns one row of an FP8 matrix's scales into a scale for each 32 columns.
void widen_fp8_scales(const Tensor& tensor, const std::byte* row, std::vector<float>& scales) {
  scales.resize(tensor.shape[1] * kBlockGroups);
  for (int64_t tile = 0; tile < tensor.shape[1]; ++tile) {
    float scale = 0;
    if (tensor.type == DType::kF32) {
      std::memcpy(&scale, row + tile * sizeof(float), sizeof(float));
    } else {
      scale = std::bit_cast<float>(std::to_integer<uint32_t>(row[tile]) << 23);
    }
    if (!std::isfinite(scale)) fail_on_nan(tensor);
    std::fill_n(&scales[tile * kBlockGroups], kBlockGroups, scale);
  }
}

}  // namespace

Matrix packed_shape(const StoredMatrix& stored, Precision precision) {
  WeightFormat format = stored_format(stored);
  if (format != WeightFormat::kFp4 && precision == Precision::kInt8) format = WeightFormat::kInt8;
  return {format, stored.rows, stored.cols, stored.cols, nullptr};
}

int rows_in(uint64_t bytes, const StoredMatrix& stored) {
  return kLanes * std::max(1, static_cast<int>(bytes / (kLanes * bytes_per_row(*stored.weight))));
}

TensorRange RowRun::values() const {
  const uint64_t row_bytes = bytes_per_row(*stored.weight);
  return {stored.weight, first_row * row_bytes, rows * row_bytes};
}

TensorRange RowRun::scales() const {
  if (stored.scale == nullptr) return {};
  const uint64_t row_bytes = bytes_per_row(*stored.scale);
  const int first = first_row / rows_per_scale(stored);
  const int end = ceil_div(first_row + rows, rows_per_scale(stored));
  return {stored.scale, first * row_bytes, (end - first) * row_bytes};
}

uint64_t RowRun::most_scale_bytes() const {
  if (stored.scale == nullptr) return 0;
  return (ceil_div(rows, rows_per_scale(stored)) + 1) * bytes_per_row(*stored.scale);
}

void RowRun::pack(const Kernels& kernels, const std::byte* value_data,
                  const std::byte* scale_data) const {
  const WeightFormat format = stored_format(stored);
  const size_t row_bytes = bytes_per_row(*stored.weight);
  const size_t row_groups = stored.cols / kGroupCols;
  const auto* fp4_scales = reinterpret_cast<const uint8_t*>(scale_data);
  if (format == WeightFormat::kFp4 &&
      std::memchr(fp4_scales, kNanScale, rows * row_groups) != nullptr) {
    fail_on_nan(*stored.scale);
  }
  std::vector<float> fp8_scales;
  for (int row = 0; row < rows; row += kLanes) {
    if (format == WeightFormat::kFp8 && (row == 0 || (first_row + row) % kScaleTile == 0)) {
      widen_fp8_scales(*stored.scale, scale_data, fp8_scales);
      scale_data += bytes_per_row(*stored.scale);
    }
    for (int k_slice = 0; k_slice < target.k_slices(); ++k_slice) {
      const size_t group = (first_col + k_slice * target.k_slice_cols) / kGroupCols;
      const StoredPanel panel = {
          .format = format,
          .values = &value_data[row * row_bytes + group * (row_bytes / row_groups)],
          .row_stride = row_bytes,
          .rows = std::min(kLanes, rows - row),
          .cols = target.cols_of(k_slice),
          .fp8_scales = format == WeightFormat::kFp8 ? &fp8_scales[group] : nullptr,
          .fp4_scales =
              format == WeightFormat::kFp4 ? &fp4_scales[row * row_groups + group] : nullptr,
          .fp4_scale_stride = row_groups};
      std::byte* out = target.panel_data(k_slice, (first_row - target.first_row + row) / kLanes);
      if (!kernels.pack_panel(panel, target.format, out)) fail_on_nan(*stored.weight);
    }
  }
}

void Packer::add(const StoredMatrix& stored, const Matrix& target, int first_col) {
  const uint64_t row_bytes = bytes_per_row(*stored.weight);
  const int step = rows_in(kPieceBytes, stored);
  for (int row = 0; row < target.rows; row += step) {
    pieces_.push_back({Piece::Kind::kPanels, stored, target,
                       static_cast<uint64_t>(target.first_row + row),
                       std::min(step, target.rows - row) * row_bytes, first_col});
  }
}

void Packer::add_copy(const Tensor& tensor, std::byte* target) {
  constexpr uint64_t kStep = 16 * kPieceBytes;
  for (uint64_t from = 0; from < tensor.bytes; from += kStep) {
    pieces_.push_back({Piece::Kind::kCopy,
                       {.weight = &tensor},
                       {.data = target},
                       from,
                       std::min(kStep, tensor.bytes - from)});
  }
}

void Packer::add_floats(const Tensor& tensor, float* target) {
  pieces_.push_back({Piece::Kind::kFloats,
                     {.weight = &tensor},
                     {.data = reinterpret_cast<std::byte*>(target)},
                     0,
                     tensor.bytes});
}

void Packer::run(const CpuContext& machine, const Progress& progress) {
  const std::vector<Piece> pieces = std::exchange(pieces_, {});
  staging_.resize(machine.pool.threads());
  uint64_t total = 0;
  for (const Piece& piece : pieces) total += piece.bytes;
  uint64_t done = 0;
  std::mutex progress_mutex;

  const auto do_piece = [&](const Piece& piece, int thread) {
    const Tensor& tensor = *piece.stored.weight;
    if (piece.kind == Piece::Kind::kPanels) {
      pack_panels(piece, machine.kernels, staging_[thread]);
    } else if (piece.kind == Piece::Kind::kCopy) {
      tensor.read(piece.from, {piece.target.data + piece.from, piece.bytes});
    } else {
      const std::vector<float> values = tensor.read_floats();
      if (std::ranges::any_of(values, [](float x) { return std::isnan(x); })) fail_on_nan(tensor);
      std::memcpy(piece.target.data, values.data(), values.size() * sizeof(float));
    }
    if (!progress) return;
    const std::lock_guard lock(progress_mutex);
    progress(done += piece.bytes, total);
  };

  // Neighbouring pieces share huge pages, which two threads would each fault in and clear.
  const int count = static_cast<int>(pieces.size());
  const int run_length = std::clamp(count / (8 * machine.pool.threads()), 1, 64);
  machine.pool.run(ceil_div(count, run_length), [&](int task, int thread) {
    const int end = std::min(count, (task + 1) * run_length);
    for (int i = task * run_length; i < end; ++i) do_piece(pieces[i], thread);
  });
}

void Packer::pack_panels(const Piece& piece, const Kernels& kernels, Staging& staging) {
  const RowRun run = {piece.stored, piece.target, static_cast<int>(piece.from),
                      static_cast<int>(piece.bytes / bytes_per_row(*piece.stored.weight)),
                      piece.first_col};
  run.pack(kernels, read_into(staging.values, run.values()),
           read_into(staging.scales, run.scales()));
}

}  // namespace lockstep
