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

template <typename T>
void read_into(const Tensor& tensor, uint64_t from, size_t count, std::vector<T>& buffer) {
  if (buffer.size() < count) buffer.resize(count);
  tensor.read(from, std::as_writable_bytes(std::span(buffer.data(), count)));
}

}  // namespace

Matrix packed_shape(const StoredMatrix& stored, Precision precision) {
  WeightFormat format = stored_format(stored);
  if (format == WeightFormat::kFp8 && precision == Precision::kInt8) format = WeightFormat::kInt8;
  return {format, stored.rows, stored.cols, stored.cols, nullptr};
}

void Packer::add(const StoredMatrix& stored, const Matrix& target, int first_col) {
  const uint64_t row_bytes = stored.weight->bytes / stored.rows;
  const int step = kLanes * std::max(1, static_cast<int>(kPieceBytes / (kLanes * row_bytes)));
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

void Packer::run(const Machine& machine, const Progress& progress) {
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

// Leaves a scale for each 32 columns of the tiles that hold `row`.
void Packer::read_fp8_scales(const StoredMatrix& stored, int row, Staging& staging) {
  const Tensor& tensor = *stored.scale;
  const size_t tiles = ceil_div(stored.cols, kScaleTile);
  const size_t width = tensor.type == DType::kF32 ? sizeof(float) : 1;
  read_into(tensor, row / kScaleTile * tiles * width, tiles * width, staging.scale_bytes);
  staging.fp8_scales.resize(tiles * kBlockGroups);
  for (size_t tile = 0; tile < tiles; ++tile) {
    float scale = 0;
    if (tensor.type == DType::kF32) {
      std::memcpy(&scale, &staging.scale_bytes[tile * width], width);
    } else {
      scale = std::bit_cast<float>(uint32_t{staging.scale_bytes[tile]} << 23);
    }
    if (!std::isfinite(scale)) fail_on_nan(tensor);
    std::fill_n(&staging.fp8_scales[tile * kBlockGroups], kBlockGroups, scale);
  }
}

void Packer::pack_panels(const Piece& piece, const Kernels& kernels, Staging& staging) {
  const StoredMatrix& stored = piece.stored;
  const Matrix& target = piece.target;
  const WeightFormat format = stored_format(stored);
  const size_t row_bytes = stored.weight->bytes / stored.rows;
  const size_t row_groups = stored.cols / kGroupCols;
  const int first_row = static_cast<int>(piece.from);
  const int rows = static_cast<int>(piece.bytes / row_bytes);

  read_into(*stored.weight, first_row * row_bytes, piece.bytes, staging.values);
  if (format == WeightFormat::kFp4) {
    read_into(*stored.scale, first_row * row_groups, rows * row_groups, staging.scale_bytes);
    if (std::memchr(staging.scale_bytes.data(), kNanScale, rows * row_groups) != nullptr) {
      fail_on_nan(*stored.scale);
    }
  }
  for (int row = 0; row < rows; row += kLanes) {
    if (format == WeightFormat::kFp8 && (row == 0 || (first_row + row) % kScaleTile == 0)) {
      read_fp8_scales(stored, first_row + row, staging);
    }
    for (int segment = 0; segment < target.segments(); ++segment) {
      const size_t group = (piece.first_col + segment * target.segment_cols) / kGroupCols;
      const StoredPanel panel = {
          .format = format,
          .values = &staging.values[row * row_bytes + group * (row_bytes / row_groups)],
          .row_stride = row_bytes,
          .rows = std::min(kLanes, rows - row),
          .cols = target.cols_of(segment),
          .fp8_scales = format == WeightFormat::kFp8 ? &staging.fp8_scales[group] : nullptr,
          .fp4_scales = format == WeightFormat::kFp4
                            ? &staging.scale_bytes[row * row_groups + group]
                            : nullptr,
          .fp4_scale_stride = row_groups};
      std::byte* out = target.panel_data(segment, (first_row - target.first_row + row) / kLanes);
      if (!kernels.pack_panel(panel, target.format, out)) fail_on_nan(*stored.weight);
    }
  }
}

}  // namespace lockstep
