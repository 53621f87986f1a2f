#pragma once

// A matrix as plain codes and scales, laid out one value at a time as its format's header
// describes.

#include "formats/matrix.h"
#include "kernels/harness.h"
#include "kernels/plain_floats.h"

namespace lockstep::testing {

inline constexpr WeightFormat kWeightFormats[] = {WeightFormat::kInt8, WeightFormat::kFp4,
                                                  WeightFormat::kFp8, WeightFormat::kBf16,
                                                  WeightFormat::kF32};

struct PlainMatrix {
  using enum WeightFormat;

  WeightFormat format;
  int rows;
  int cols;
  std::vector<uint32_t> codes;  // [row, col]
  FloatRow scales;              // [row, group]; in kInt8, equal within a block

  PlainMatrix(WeightFormat weight_format, int row_count, int col_count)
      : format(weight_format),
        rows(row_count),
        cols(col_count),
        codes(rows * cols),
        scales(rows * groups(), 1) {}

  int groups() const { return cols / kGroupCols; }
  float scale(int row, int col) const { return scales[row * groups() + col / kGroupCols]; }
  int bits() const { return format == kFp4 ? 4 : format == kBf16 ? 16 : format == kF32 ? 32 : 8; }

  double value(int row, int col) const {
    const uint32_t code = codes[row * cols + col];
    if (format == kF32) return std::bit_cast<float>(code);
    if (format == kBf16) return bf16_value(code);
    if (format == kInt8) return (static_cast<double>(code) - 128) * scale(row, col);
    return (format == kFp4 ? e2m1_value(code) : e4m3_value(code)) * scale(row, col);
  }

  template <typename T>
  PlainSum dot(int row, const T* x) const {
    PlainSum sum;
    for (int col = 0; col < cols; ++col) sum.add(value(row, col) * x[col]);
    return sum;
  }

  Matrix shape(int k_slice_cols, std::byte* data) const {
    return {format, rows, cols, k_slice_cols, data};
  }

  std::vector<std::byte> packed(int k_slice_cols) const {
    std::vector<std::byte> bytes(shape(k_slice_cols, nullptr).bytes());
    const Matrix matrix = shape(k_slice_cols, bytes.data());
    for (int row = 0; row < rows; ++row) {
      for (int k_slice = 0; k_slice < matrix.k_slices(); ++k_slice) {
        for (int first = 0; first < matrix.cols_of(k_slice); first += kBlockCols) {
          std::byte* block =
              matrix.panel_data(k_slice, row / kLanes) + first / kBlockCols * block_bytes(format);
          const std::vector<uint32_t> words =
              block_words(row, k_slice * k_slice_cols + first,
                          std::min(kBlockCols, matrix.cols_of(k_slice) - first));
          for (size_t line = 0; line < words.size(); ++line) {
            std::memcpy(block + line * kLineBytes + row % kLanes * 4, &words[line], 4);
          }
        }
      }
    }
    return bytes;
  }

 private:
  std::vector<uint32_t> block_words(int row, int first, int count) const {
    std::vector<uint32_t> words(block_lines(format));
    const uint32_t padding = format == kInt8 ? 128 : 0;
    const int per_word = 32 / bits();
    for (int col = 0; col < kBlockCols; ++col) {
      const int place = format == kFp4 ? col % 4 * 2 + col % 8 / 4 : col % per_word;
      const uint32_t code = col < count ? codes[row * cols + first + col] : padding;
      words[col / per_word] |= code << (place * bits());
    }
    for (int group = 0; group < count / kGroupCols; ++group) {
      const auto scale_bits = std::bit_cast<uint32_t>(scale(row, first + group * kGroupCols));
      if (format == kInt8) words[32] = scale_bits;
      if (format == kFp8) words[32 + group] = scale_bits;
      if (format == kFp4) words[16] |= scale_bits >> 23 << (8 * group);
    }
    return words;
  }
};

inline uint32_t random_code(WeightFormat format, Draws& draws) {
  switch (format) {
    case WeightFormat::kInt8:
      return draws.between(1, 255);
    case WeightFormat::kFp4:
      return draws.between(0, 15);
    case WeightFormat::kFp8: {
      const int code = draws.between(0, 253);
      return code < 0x7F ? code : code + 1;
    }
    case WeightFormat::kBf16:
      return std::bit_cast<uint32_t>(draws.within(1)) >> 16;
    case WeightFormat::kF32:
      return std::bit_cast<uint32_t>(draws.within(1));
    default:  // ggml's formats have their own tests
      wrong_format();
  }
}

// Scales are powers of two, up to `octaves` on either side of 1. FP8 rows share theirs, and an int8
// scale starts anew at each block of each K slice.
inline PlainMatrix random_matrix(WeightFormat format, int rows, int cols, Draws& draws,
                                 int octaves = 2, int k_slice_cols = 1 << 20) {
  PlainMatrix matrix(format, rows, cols);
  for (uint32_t& code : matrix.codes) code = random_code(format, draws);
  for (int i = 0; i < rows * matrix.groups(); ++i) {
    const int col = i % matrix.groups() * kGroupCols;
    if (format == WeightFormat::kFp8 && i >= matrix.groups()) {
      matrix.scales[i] = matrix.scales[i - matrix.groups()];
    } else if (format == WeightFormat::kInt8 && col % k_slice_cols % kBlockCols != 0) {
      matrix.scales[i] = matrix.scales[i - 1];
    } else {
      matrix.scales[i] = std::ldexp(1.0F, draws.between(-octaves, octaves));
    }
  }
  return matrix;
}

}  // namespace lockstep::testing
