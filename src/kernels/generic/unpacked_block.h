#pragma once

// 128 columns of any of ggml's formats, unpacked once for many tokens.

#include "kernels/generic/book_unpackers.h"

// For the loops over a group's columns.
#ifndef LOCKSTEP_UNPACK_UNROLL
#define LOCKSTEP_UNPACK_UNROLL LOCKSTEP_UNROLL
#endif

namespace lockstep::LOCKSTEP_ISA {

// How a format's factors are to be read.
struct CodeScheme {
  int bias;
  int scale_cols;     // 16, 32, or 128 if the codes have been multiplied by their scales
  bool float_scales;  // they are the steps of stored blocks of 32
  bool has_offsets;
};

struct alignas(kLineBytes) UnpackedBlock {
  Words codes[kBlockCols / 4];
  Words scales[kBlockCols / kLanes];
  Words offsets[kBlockGroups];
  Floats steps;
  Floats offset_steps;  // negated
  CodeScheme scheme;
};

// Only in Q2_K does a code times its scale fit a byte.
template <WeightFormat kFormat, typename Reader>
inline constexpr CodeScheme kSchemeOf = {
    Unpacker<kFormat, Reader>::kBias,
    kFormat == WeightFormat::kQ2K ? kBlockCols : WeightBlock<kFormat>::kScaleCols,
    WeightBlock<kFormat>::kStoredCols == kGroupCols, WeightBlock<kFormat>::kHasOffsets};

// `first_group` is 0 or 4.
template <WeightFormat kFormat, typename Reader>
void unpack_block(const std::byte* block, int first_group, UnpackedBlock& out) {
  using Block = WeightBlock<kFormat>;
  constexpr CodeScheme kScheme = kSchemeOf<kFormat, Reader>;
  constexpr bool kFloatScales = kScheme.float_scales;
  constexpr bool kMultiplied = kScheme.scale_cols == kBlockCols;
  constexpr int kScales = kGroupCols / Block::kScaleCols;
  out.scheme = kScheme;
  LOCKSTEP_NO_UNROLL for (int group = 0; group < kBlockGroups; ++group) {
    const PackedGroup at = group_of<Block>(block, first_group + group);
    const Unpacker<kFormat, Reader> unpacker{at};
    LOCKSTEP_UNPACK_UNROLL for (int half = 0; half < kScales; ++half) {
      Words scale;
      if constexpr (kFloatScales) {
        scale = as_words(steps_of<kFormat>(at));
      } else {
        scale = unpacker.scale(half);
      }
      if constexpr (!kMultiplied) store(&out.scales[group * kScales + half], scale);
      LOCKSTEP_UNPACK_UNROLL for (int i = 0; i < kGroupSteps / kScales; ++i) {
        const int step = half * kGroupSteps / kScales + i;
        const Words codes = unpacker.codes(step);
        store(&out.codes[group * kGroupSteps + step], kMultiplied ? codes * scale : codes);
      }
    }
    if constexpr (Block::kHasOffsets) store(&out.offsets[group], unpacker.offsets());
  }
  if constexpr (!kFloatScales) store(&out.steps, steps_of<kFormat>({block, 0}));
  if constexpr (Block::kHasOffsets)
    store(&out.offset_steps, negated_offset_steps<kFormat>({block, 0}));
}

// Writes the decoded weights as a kF32 block.
inline void decode_unpacked(const UnpackedBlock& block, std::byte* out) {
  const CodeScheme scheme = block.scheme;
  for (int col = 0; col < kBlockCols; ++col) {
    const Words byte = (block.codes[col / 4] >> col % 4 * 8) + splat_word(128 - scheme.bias);
    Words code = (byte & splat_word(0xFF)) - splat_word(128);
    Floats weight;
    if (scheme.float_scales) {
      weight = to_floats(code) * as_floats(block.scales[col / kGroupCols]);
    } else {
      if (scheme.scale_cols < kBlockCols) code = code * block.scales[col / scheme.scale_cols];
      weight = to_floats(code) * block.steps;
    }
    if (scheme.has_offsets) {
      const Words offset = (block.offsets[col / kGroupCols] >> (col & 16)) & splat_word(0xFFFF);
      weight = fma(to_floats(offset), block.offset_steps, weight);
    }
    store(out + col * kLineBytes, weight);
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
