#pragma once

// From a checkpoint's rows to packed blocks. Each row's words are transposed, mostly after staging.

#include "kernels/generic/quantize.h"
#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

// 16 values of a stored row, which is not FP4.
LOCKSTEP_INLINE Floats stored_values(const StoredPanel& source, const std::byte* row, int col) {
  if (source.format == WeightFormat::kBf16) return as_floats(load_halves(row + 2 * col) << 16);
  if (source.format == WeightFormat::kF32) return load(row + 4 * col);
  return E4m3::decode(load_bytes(row + col)) * splat(source.fp8_scales[col / kGroupCols]);
}

inline void recode_row(const StoredPanel& source, const std::byte* row, int first_col,
                       uint32_t* words) {
  float values[kBlockCols];
  for (int col = first_col; col < first_col + kBlockCols; col += kLanes) {
    store(values + (col - first_col),
          col < source.cols ? stored_values(source, row, col) : zeros());
  }
  const Int8Scale scale = int8_scale(max_magnitude(values, kBlockCols));
  for (int col = 0; col < kBlockCols; col += kLanes) {
    store_bytes(words + col / 4,
                round_to_words(load(values + col) * splat(scale.inverse)) + splat_word(128));
  }
  words[32] = std::bit_cast<uint32_t>(scale.step);
}

// A checkpoint pairs columns 2j and 2j + 1 in a byte; a block pairs j and j + 4.
LOCKSTEP_INLINE Words interleave_nibbles(Words word) {
  const Words bytes = (word ^ (word >> 8)) & splat_word(0x0000FF00);
  word = word ^ bytes ^ (bytes << 8);
  const Words nibbles = (word ^ (word >> 4)) & splat_word(0x00F000F0);
  return word ^ nibbles ^ (nibbles << 4);
}

// FP4 has no such code.
inline bool all_finite(const std::byte* values, WeightFormat format, int cols) {
  uint32_t found = 0;
  for (int col = 0; col < cols && format != WeightFormat::kFp4; col += kLanes) {
    if (format == WeightFormat::kFp8) {
      found |= greater_mask(load_bytes(values + col) & splat_word(0x7F), splat_word(0x7E));
    } else {
      const Words bits = format == WeightFormat::kBf16 ? load_halves(values + 2 * col) << 16
                                                       : load_words(values + 4 * col);
      found |= greater_mask(bits & splat_word(~kSignBit), splat_word(0x7F7FFFFF));
    }
  }
  return found == 0;
}

template <WeightFormat kFormat>
void stage_row(const StoredPanel& source, int row, int first_col, uint32_t* words) {
  constexpr int kBits = kFormat == WeightFormat::kFp4    ? 4
                        : kFormat == WeightFormat::kBf16 ? 16
                        : kFormat == WeightFormat::kF32  ? 32
                                                         : 8;
  const std::byte* values = source.values + row * source.row_stride + first_col * kBits / 8;
  const int cols = std::min(kBlockCols, source.cols - first_col);
  const int first_group = first_col / kGroupCols;
  if constexpr (kFormat == WeightFormat::kInt8) {
    recode_row(source, source.values + row * source.row_stride, first_col, words);
    return;
  }
  if (cols < kBlockCols) std::fill_n(words, block_lines(kFormat), 0);
  for (int group = 0; group < cols / kGroupCols; ++group) {
    std::memcpy(words + group * kBits, values + group * kBits * 4, kBits * 4);
    if constexpr (kFormat == WeightFormat::kFp8) {
      words[32 + group] = std::bit_cast<uint32_t>(source.fp8_scales[first_group + group]);
    } else if constexpr (kFormat == WeightFormat::kFp4) {
      reinterpret_cast<uint8_t*>(words + 16)[group] =
          source.fp4_scales[row * source.fp4_scale_stride + first_group + group];
    }
  }
}

// Experts from disk are packed while a token waits, so their usual case skips the staging.
inline void pack_whole_fp4_block(const StoredPanel& source, int col, std::byte* out) {
  transpose(source.values + col / 2, source.row_stride, source.rows, out, kLineBytes);
  std::byte* const scales = out + 16 * kLineBytes;
  for (std::byte* line = out; line < scales; line += kLineBytes) {
    prefetch(line, 2 * block_bytes(WeightFormat::kFp4));
    store(line, interleave_nibbles(load_words(line)));
  }
  store(scales, splat_word(0));
  for (int row = 0; row < source.rows; ++row) {
    prefetch(source.values + row * source.row_stride + col / 2, 2 * kLineBytes);
    std::memcpy(scales + row * kBlockGroups,
                source.fp4_scales + row * source.fp4_scale_stride + col / kGroupCols, kBlockGroups);
  }
}

template <WeightFormat kFormat>
void pack_blocks(const StoredPanel& source, std::byte* out) {
  constexpr int kLines = block_lines(kFormat);
  constexpr int kValueLines = kLines / kLanes * kLanes;
  alignas(kLineBytes) uint32_t staged[kLanes][round_up(kLines, kLanes)];
  for (int col = 0; col < source.cols; col += kBlockCols, out += block_bytes(kFormat)) {
    if (kFormat == WeightFormat::kFp4 && col + kBlockCols <= source.cols) {
      pack_whole_fp4_block(source, col, out);
      continue;
    }
    for (int row = 0; row < source.rows; ++row) stage_row<kFormat>(source, row, col, staged[row]);
    for (int line = 0; line < kValueLines; line += kLanes) {
      transpose(&staged[0][line], sizeof staged[0], source.rows, out + line * kLineBytes,
                kLineBytes);
    }
    for (int line = kValueLines; line < kLines; ++line) {
      uint32_t scales[kLanes] = {};
      for (int row = 0; row < source.rows; ++row) scales[row] = staged[row][line];
      std::memcpy(out + line * kLineBytes, scales, kLineBytes);
    }
    if constexpr (kFormat == WeightFormat::kFp4) {
      for (std::byte* line = out; line < out + kValueLines * kLineBytes; line += kLineBytes) {
        store(line, interleave_nibbles(load_words(line)));
      }
    }
  }
}

inline bool pack_panel(const StoredPanel& source, WeightFormat format, std::byte* out) {
  for (int row = 0; row < source.rows; ++row) {
    if (!all_finite(source.values + row * source.row_stride, source.format, source.cols))
      return false;
  }
  using enum WeightFormat;
  constexpr std::array kPackers = {pack_blocks<kInt8>, pack_blocks<kFp4>, pack_blocks<kFp8>,
                                   pack_blocks<kBf16>, pack_blocks<kF32>};
  kPackers[static_cast<int>(format)](source, out);
  return true;
}

}  // namespace lockstep::LOCKSTEP_ISA
