#pragma once

// From a checkpoint's rows to packed blocks. Each row's words are transposed, mostly after staging.

#include "kernels/generic/ggml_pack.h"
#include "kernels/generic/quantize.h"
#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

// 16 values of a stored row.
template <WeightFormat kStored>
LOCKSTEP_INLINE Floats stored_values(const StoredPanel& source, const std::byte* row, int col) {
  if constexpr (kStored == WeightFormat::kBf16) {
    return as_floats(load_halves(row + 2 * col) << 16);
  } else if constexpr (kStored == WeightFormat::kF16) {
    return F16::decode(load_halves(row + 2 * col));
  } else if constexpr (kStored == WeightFormat::kQ8_0) {
    const std::byte* block = row + col / kGroupCols * WeightBlock<kStored>::kStoredBytes;
    const Words codes =
        (load_bytes(block + 2 + col % kGroupCols) ^ splat_word(128)) - splat_word(128);
    return to_floats(codes) * splat(decode_f16(element_at<uint16_t>(block, 0)));
  } else if constexpr (kStored == WeightFormat::kF32) {
    return load(row + 4 * col);
  } else {
    static_assert(kStored == WeightFormat::kFp8);
    return E4m3::decode(load_bytes(row + col)) * splat(source.fp8_scales[col / kGroupCols]);
  }
}

// The int8 format's pack_row(), from a stored row.
template <WeightFormat kStored>
void recode_row(const StoredPanel& source, const std::byte* row, int first_col, uint32_t* words) {
  float values[kBlockCols];
  for (int col = first_col; col < first_col + kBlockCols; col += kLanes) {
    store(values + (col - first_col),
          col < source.cols ? stored_values<kStored>(source, row, col) : zeros());
  }
  const Int8Scale scale = int8_scale(max_magnitude(values, kBlockCols));
  for (int col = 0; col < kBlockCols; col += kLanes) {
    store_bytes(words + col / 4,
                round_to_words(load(values + col) * splat(scale.inverse)) + splat_word(128));
  }
  words[32] = std::bit_cast<uint32_t>(scale.step);
}

// As in the FP4 format's pack_row(). A checkpoint pairs columns 2j and 2j + 1 in a byte; a block
// pairs j and j + 4.
LOCKSTEP_INLINE Words interleave_nibbles(Words word) {
  const Words bytes = (word ^ (word >> 8)) & splat_word(0x0000FF00);
  word = word ^ bytes ^ (bytes << 8);
  const Words nibbles = (word ^ (word >> 4)) & splat_word(0x00F000F0);
  return word ^ nibbles ^ (nibbles << 4);
}

template <WeightFormat kStored>
bool all_finite(const std::byte* values, int cols) {
  uint32_t found = 0;
  for (int col = 0; col < cols; col += kLanes) {
    if constexpr (kStored == WeightFormat::kFp8) {
      found |= greater_mask(load_bytes(values + col) & splat_word(0x7F), splat_word(0x7E));
    } else if constexpr (kStored == WeightFormat::kF16) {
      found |= infinite_f16_mask(load_halves(values + 2 * col));
    } else if constexpr (kStored == WeightFormat::kQ8_0 || kStored == WeightFormat::kMxfp4) {
      const std::byte* scale = values + col / kGroupCols * WeightBlock<kStored>::kStoredBytes;
      found |= kStored == WeightFormat::kQ8_0 ? (element_at<uint16_t>(scale, 0) & 0x7C00) == 0x7C00
                                              : *scale == std::byte{0xFF};
    } else if constexpr (kStored != WeightFormat::kFp4) {  // which has no such code
      const Words bits = as_words(stored_values<kStored>({}, values, col));
      found |= greater_mask(bits & splat_word(~kSignBit), splat_word(0x7F7FFFFF));
    }
  }
  return found == 0;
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

template <WeightFormat kStored, WeightFormat kFormat>
void pack_blocks(const StoredPanel& source, std::byte* out) {
  constexpr int kLines = block_lines(kFormat);
  constexpr int kValueLines = kLines / kLanes * kLanes;
  alignas(kLineBytes) uint32_t staged[kLanes][round_up(kLines, kLanes)];
  for (int col = 0; col < source.cols; col += kBlockCols, out += block_bytes(kFormat)) {
    if (kFormat == WeightFormat::kFp4 && col + kBlockCols <= source.cols) {
      pack_whole_fp4_block(source, col, out);
      continue;
    }
    for (int row = 0; row < source.rows; ++row) {
      if constexpr (kFormat == WeightFormat::kInt8) {
        recode_row<kStored>(source, source.values + row * source.row_stride, col, staged[row]);
      } else {
        WeightBlock<kFormat>::pack_row(source, row, col, staged[row]);
      }
    }
    for (int line = 0; line < kValueLines; line += kLanes) {
      transpose(&staged[0][line], sizeof staged[0], source.rows, out + line * kLineBytes,
                kLineBytes);
    }
    for (int line = kValueLines; line < kLines; ++line) {
      uint32_t scales[kLanes] = {};
      for (int row = 0; row < source.rows; ++row) scales[row] = staged[row][line];
      std::memcpy(out + line * kLineBytes, scales, kLineBytes);
    }
  }
}

template <WeightFormat kStored>
bool pack_stored(const StoredPanel& source, WeightFormat format, std::byte* out) {
  // The steps of the other formats are checked once they are packed.
  if constexpr (!is_ggml_block(kStored) || !has_integer_product(kStored)) {
    for (int row = 0; row < source.rows; ++row) {
      if (!all_finite<kStored>(source.values + row * source.row_stride, source.cols)) return false;
    }
  }
  if constexpr (!has_integer_product(kStored)) {
    if (format == WeightFormat::kInt8) {
      pack_blocks<kStored, WeightFormat::kInt8>(source, out);
      return true;
    }
  }
  if (format != kept_format(kStored)) wrong_format();
  if constexpr (is_ggml_block(kStored)) {
    return pack_ggml_blocks<kStored>(source, out);
  } else {
    pack_blocks<kStored, kStored>(source, out);
    return true;
  }
}

// Null for a format that no checkpoint stores.
struct PanelPacker {
  template <WeightFormat kStored>
  constexpr decltype(Kernels::pack_panel) operator()(WeightBlock<kStored> /*block*/) const {
    if constexpr (kStored == WeightFormat::kInt8) {
      return nullptr;
    } else {
      return pack_stored<kStored>;
    }
  }
};

inline bool pack_panel(const StoredPanel& source, WeightFormat format, std::byte* out) {
  const auto pack = visit_format(source.format, PanelPacker{});
  if (pack == nullptr) wrong_format();
  return pack(source, format, out);
}

}  // namespace lockstep::LOCKSTEP_ISA
