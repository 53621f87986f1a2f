#include "checkpoint/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "formats/stored_row.h"

namespace lockstep {
namespace {

constexpr uint64_t kPieceBytes = 256 << 10;  // stays in a core's cache between reading and packing
constexpr uint64_t kCopyBytes = 4 << 20;
constexpr uint8_t kNanScale = 0xFF;

[[noreturn]] void fail_on_nan(const StoredRows& values) {
  fail(
      "tensor {} in {} holds a value that is not a number. The file is damaged: download it again.",
      values.name, values.file->path().string());
}

const std::byte* read_into(std::vector<std::byte>& buffer, const FileRange& range) {
  if (range.file == nullptr) return nullptr;
  if (buffer.size() < range.bytes) buffer.resize(range.bytes);
  range.file->read_unchanged(range.offset, {buffer.data(), range.bytes});
  return buffer.data();
}

float scale_at(ScaleFormat format, const std::byte* row, int index) {
  switch (format) {
    case ScaleFormat::kE8m0:
      return decode_e8m0(element_at<uint8_t>(row, index));
    case ScaleFormat::kF32:
      return element_at<float>(row, index);
  }
  wrong_format();
}

// Turns one row of an FP8 matrix's scales into a scale for each 32 columns.
void widen_fp8_scales(const StoredScales& stored, const std::byte* row, std::span<float> scales) {
  for (int group = 0; float& scale : scales) {
    scale = scale_at(stored.format, row, group++ * kGroupCols / stored.tile.cols);
    if (!std::isfinite(scale)) fail_on_nan(stored.values);
  }
}

void widen_floats(const StoredMatrix& stored, const std::byte* data, float* out) {
  decode_stored_row(stored.format, data, stored.cols, out);
  if (std::any_of(out, out + stored.cols, [](float value) { return std::isnan(value); }))
    fail_on_nan(stored.values);
}

// Whether the kernels' packer goes from the one format to the other.
bool packs_directly(WeightFormat stored, WeightFormat packed) {
  return packed == kept_format(stored) ||
         (packed == WeightFormat::kInt8 && !has_integer_product(stored));
}

}  // namespace

Matrix packed_shape(const StoredMatrix& stored, Precision precision, int k_slice_cols) {
  const int slice = k_slice_cols > 0 ? std::min(k_slice_cols, stored.cols) : stored.cols;
  const bool cut = slice % std::max(kGroupCols, stored_block_cols(stored.format)) != 0;
  WeightFormat format = cut ? WeightFormat::kF32 : kept_format(stored.format);
  if (precision == Precision::kInt8 && !has_integer_product(format)) format = WeightFormat::kInt8;
  return {format, stored.rows, stored.cols, slice, nullptr};
}

Matrix float_shape(const StoredMatrix& stored, int k_slice_cols) {
  Matrix shape = packed_shape(stored, Precision::kF32, k_slice_cols);
  // A back end would round the inputs of these. The official FP4 has always been left to it.
  if (has_integer_product(stored.format) && stored.format != WeightFormat::kFp4)
    shape.format = WeightFormat::kF32;
  return shape;
}

int rows_in(uint64_t bytes, const StoredMatrix& stored) {
  return kLanes * std::max(1, static_cast<int>(bytes / (kLanes * stored.values.row_stride)));
}

FileRange RowRun::values() const { return stored.values.range(first_row, rows); }

FileRange RowRun::scales() const {
  if (!stored.scales) return {};
  const int first = first_row / stored.scales->tile.rows;
  const int end = ceil_div(first_row + rows, stored.scales->tile.rows);
  return stored.scales->values.range(first, end - first);
}

uint64_t RowRun::most_scale_bytes() const {
  if (!stored.scales) return 0;
  return stored.scales->values.range(0, ceil_div(rows, stored.scales->tile.rows) + 1).bytes;
}

void RowRun::pack(const Kernels& kernels, const std::byte* value_data,
                  const std::byte* scale_data) const {
  const bool fp4 = stored.format == WeightFormat::kFp4;
  const bool fp8 = stored.format == WeightFormat::kFp8;
  const StoredScales scales = stored.scales.value_or(StoredScales{});
  const size_t stride = stored.values.row_stride;
  const size_t scale_stride = scales.values.row_stride;
  const size_t row_groups = stored.cols / kGroupCols;
  const auto* fp4_scales = reinterpret_cast<const uint8_t*>(scale_data);
  for (int row = 0; fp4 && row < rows; ++row) {
    if (std::memchr(fp4_scales + row * scale_stride, kNanScale, row_groups) != nullptr)
      fail_on_nan(scales.values);
  }
  std::vector<float> fp8_scales(fp8 ? row_groups : 0);
  const bool direct = packs_directly(stored.format, target.format);
  std::vector<float> decoded(direct ? 0 : kLanes * stored.cols);
  for (int row = 0, tile_row = 0; row < rows; row += kLanes) {
    if (fp8 && (row == 0 || (first_row + row) % scales.tile.rows == 0))
      widen_fp8_scales(scales, scale_data + tile_row++ * scale_stride, fp8_scales);
    StoredPanel panel = {.format = stored.format,
                         .values = &value_data[row * stride],
                         .row_stride = stride,
                         .rows = std::min(kLanes, rows - row),
                         .cols = stored.cols,
                         .fp8_scales = fp8 ? fp8_scales.data() : nullptr,
                         .fp4_scales = fp4 ? &fp4_scales[row * scale_stride] : nullptr,
                         .fp4_scale_stride = scale_stride};
    if (!direct) {
      for (int i = 0; i < panel.rows; ++i)
        decode_stored_row(stored.format, panel.values + i * stride, stored.cols,
                          &decoded[i * stored.cols]);
      panel.format = WeightFormat::kF32;
      panel.values = reinterpret_cast<const std::byte*>(decoded.data());
      panel.row_stride = stored.cols * sizeof(float);
    }
    pack_k_slices(kernels, panel, direct ? stored.values.row_bytes : panel.row_stride, row);
  }
}

void RowRun::pack_k_slices(const Kernels& kernels, const StoredPanel& whole, size_t row_bytes,
                           int row) const {
  for (int k_slice = 0; k_slice < target.k_slices(); ++k_slice) {
    const int col = first_col + k_slice * target.k_slice_cols;
    StoredPanel panel = whole;
    panel.values += col * row_bytes / whole.cols;
    panel.cols = target.cols_of(k_slice);
    if (panel.fp8_scales != nullptr) panel.fp8_scales += col / kGroupCols;
    if (panel.fp4_scales != nullptr) panel.fp4_scales += col / kGroupCols;
    std::byte* out = target.panel_data(k_slice, (first_row - target.first_row + row) / kLanes);
    if (!kernels.pack_panel(panel, target.format, out)) fail_on_nan(stored.values);
  }
}

void Packer::add(const StoredMatrix& stored, const Matrix& target, int first_col) {
  add_job({Job::Kind::kPanels, stored, target, first_col}, target.first_row, target.rows,
          rows_in(kPieceBytes, stored));
}

void Packer::add_copy(const StoredMatrix& stored, std::byte* target) {
  add_job({Job::Kind::kCopy, stored, {.data = target}}, 0, stored.rows,
          rows_in(kCopyBytes, stored));
}

void Packer::add_floats(const StoredFloats& stored, float* target) {
  add_job({Job::Kind::kFloats,
           {stored.values, stored.format, 1, stored.count},
           {.data = reinterpret_cast<std::byte*>(target)}},
          0, 1, 1);
}

void Packer::add_job(const Job& job, int first_row, int rows, int rows_per_piece) {
  for (int row = 0; row < rows; row += rows_per_piece) {
    pieces_.push_back(
        {static_cast<int>(jobs_.size()), first_row + row, std::min(rows_per_piece, rows - row)});
  }
  jobs_.push_back(job);
}

void Packer::run(const CpuContext& cpu, const Progress& progress) {
  const std::vector<Job> jobs = std::exchange(jobs_, {});
  const std::vector<Piece> pieces = std::exchange(pieces_, {});
  staging_.resize(cpu.pool.threads());
  const auto bytes_of = [&](const Piece& piece) {
    return piece.rows * jobs[piece.job].stored.values.row_bytes;
  };
  uint64_t total = 0;
  for (const Piece& piece : pieces) total += bytes_of(piece);
  uint64_t done = 0;
  std::mutex progress_mutex;

  // Neighbouring pieces share huge pages, which two threads would each fault in and clear.
  const int count = static_cast<int>(pieces.size());
  const int run_length = std::clamp(count / (8 * cpu.pool.threads()), 1, 64);
  cpu.pool.run(ceil_div(count, run_length), [&](int task, int thread) {
    const int end = std::min(count, (task + 1) * run_length);
    for (int i = task * run_length; i < end; ++i) {
      do_piece(jobs[pieces[i].job], pieces[i], cpu.kernels, staging_[thread]);
      if (!progress) continue;
      const std::lock_guard lock(progress_mutex);
      progress(done += bytes_of(pieces[i]), total);
    }
  });
}

void Packer::do_piece(const Job& job, const Piece& piece, const Kernels& kernels,
                      Staging& staging) {
  const RowRun run = {job.stored, job.target, piece.first_row, piece.rows, job.first_col};
  const FileRange values = run.values();
  switch (job.kind) {
    case Job::Kind::kPanels:
      return run.pack(kernels, read_into(staging.values, values),
                      read_into(staging.scales, run.scales()));
    case Job::Kind::kCopy:
      return values.file->read_unchanged(
          values.offset,
          {job.target.data + (values.offset - job.stored.values.offset), values.bytes});
    case Job::Kind::kFloats: {
      std::vector<std::byte> stored;
      return widen_floats(job.stored, read_into(stored, values),
                          reinterpret_cast<float*>(job.target.data));
    }
  }
}

}  // namespace lockstep
