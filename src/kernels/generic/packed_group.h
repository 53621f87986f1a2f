#pragma once

// Reading the packed blocks of ggml's formats, for 16 rows at once.

#include "kernels/generic/small_floats.h"

namespace lockstep::LOCKSTEP_ISA {

inline constexpr int kGroupSteps = kGroupCols / 4;

// 32 columns of a panel. The helpers of formats/ggml/ggml_block.h have their counterparts here.
struct PackedGroup {
  const std::byte* block;  // what 16 stored blocks became
  int group;               // within them

  LOCKSTEP_INLINE Words line(int index) const { return load_words(block + index * kLineBytes); }

  // With the bits above it.
  template <int kBits>
  LOCKSTEP_INLINE Words from_field(int first_line, int index) const {
    const unsigned bit = index * kBits;
    return line(first_line + static_cast<int>(bit / 32)) >> static_cast<int>(bit % 32);
  }
  template <int kBits>
  LOCKSTEP_INLINE Words field(int first_line, int index) const {
    return from_field<kBits>(first_line, index) & splat_word((1U << kBits) - 1);
  }

  // A byte for each of the four columns of a step. The first leaves bits above each nibble.
  LOCKSTEP_INLINE Words nibbles(int first_line, int step) const {
    return line(first_line + 4 * group + step % 4) >> (step / 4 * 4);
  }
  LOCKSTEP_INLINE Words two_bits(int first_line, int step) const {
    return (line(first_line + (group & 4) * 2 + step) >> (group & 3) * 2) & splat_word(0x03030303);
  }
  LOCKSTEP_INLINE Words top_bits(int first_line, int step) const {
    return (line(first_line + step) >> group) & splat_word(0x01010101);
  }
};

// `group` counts from the start of a packed block.
template <typename Block>
LOCKSTEP_INLINE PackedGroup group_of(const std::byte* block, int group) {
  if constexpr (Block::kStoredCols > kGroupCols) return {block, group};
  return {block + group * Block::kStoredBytes * kLanes, 0};
}

// As the format's step_codes().
template <WeightFormat kFormat>
LOCKSTEP_INLINE Words step_codes(PackedGroup at) {
  using Block = WeightBlock<kFormat>;
  if constexpr (kFormat == WeightFormat::kIq1M) {
    const Words tops = splat_word(0xF000F000);
    const Words spread = ((at.line(12) & tops) >> 12) | ((at.line(13) & tops) >> 4);
    return spread | (spread >> 12);
  } else if constexpr (Block::kHasLoneStep) {
    return load_halves(at.block + Block::kWords * kLineBytes);
  } else {
    return at.line(Block::kStepWord);
  }
}

template <WeightFormat kFormat>
LOCKSTEP_INLINE Floats steps_of(PackedGroup at) {
  return F16::decode(step_codes<kFormat>(at)) * splat(WeightBlock<kFormat>::kStepUnit);
}

template <WeightFormat kFormat>
LOCKSTEP_INLINE Floats negated_offset_steps(PackedGroup at) {
  return F16::decode((step_codes<kFormat>(at) >> 16) ^ splat_word(0x8000));
}

// Made from a PackedGroup, it gives the format's factors():
//   codes(step)  a byte for each of four columns: the code + kBias
//   scale(half)  of 16 columns, in a format with stored blocks of 256
//   offsets()    of both halves, 16 bits each, in a format that has them
// A format with a code book needs one of look_up.h's ways to read it.
template <WeightFormat kFormat, typename Reader = void>
struct Unpacker;

}  // namespace lockstep::LOCKSTEP_ISA
