#pragma once

// The unpackers of ggml's formats without a code book.

#include "kernels/generic/packed_group.h"

namespace lockstep::LOCKSTEP_ISA {

LOCKSTEP_INLINE Words low_nibbles(Words bytes) { return bytes & splat_word(0x0F0F0F0F); }

// For floats only, which take a byte as signed.
template <>
struct Unpacker<WeightFormat::kQ8_0> {
  static constexpr int kBias = 0;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const { return at.line(step); }
};

template <>
struct Unpacker<WeightFormat::kQ4_0> {
  static constexpr int kBias = 8;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const { return low_nibbles(at.nibbles(0, step)); }
};

inline constexpr int kIq4Bias = kUnsignedCodes ? 128 : 0;
inline constexpr NibbleTable kIq4Codes = nibble_table(iq4_code, kIq4Bias);

template <>
struct Unpacker<WeightFormat::kIq4Nl> {
  static constexpr int kBias = kIq4Bias;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const {
    return look_up_bytes(kIq4Codes, low_nibbles(at.nibbles(0, step)));
  }
};

template <>
struct Unpacker<WeightFormat::kIq4Xs> {
  static constexpr int kBias = kIq4Bias;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const {
    return look_up_bytes(kIq4Codes, low_nibbles(at.nibbles(2, step)));
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const {
    return (at.field<4>(1, at.group) | (at.field<2>(0, 8 + at.group) << 4)) - splat_word(32);
  }
};

template <>
struct Unpacker<WeightFormat::kQ2K> {
  static constexpr int kBias = 0;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const { return at.two_bits(4, step); }
  LOCKSTEP_INLINE Words scale(int half) const {
    return (at.from_field<16>(0, at.group) >> 8 * half) & splat_word(15);
  }
  LOCKSTEP_INLINE Words offsets() const {
    const Words both = at.from_field<16>(0, at.group);
    return join_halves(both >> 4, both << 4) & splat_word(0x000F000F);
  }
};

template <>
struct Unpacker<WeightFormat::kQ3K> {
  static constexpr int kBias = 4;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const {
    return at.two_bits(8, step) | (at.top_bits(0, step) << 2);
  }
  LOCKSTEP_INLINE Words scale(int half) const {
    const int run = 2 * at.group + half;
    return (at.field<4>(24, run % 8 * 2 + run / 8) |
            (at.field<2>(26, run % 4 * 4 + run / 4) << 4)) -
           splat_word(32);
  }
};

// Q4_K, and with a fifth bit Q5_K.
template <bool kFifthBit>
struct SixBitScales {
  static constexpr int kBias = 0;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const {
    const Words low = low_nibbles(at.line((kFifthBit ? 12 : 4) + (at.group & 6) * 4 + step) >>
                                  (at.group & 1) * 4);
    if constexpr (kFifthBit) return low | (at.top_bits(4, step) << 4);
    return low;
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return six_bits(0); }
  LOCKSTEP_INLINE Words offsets() const {
    const Words offset = six_bits(1);
    return offset | (offset << 16);
  }

  LOCKSTEP_INLINE Words six_bits(int kind) const {
    const int shift = (at.group & 3) * 8;
    const Words own = at.line(1 + kind) >> shift;
    if (at.group < 4) return own & splat_word(63);
    return ((at.line(3) >> (shift + 4 * kind)) & splat_word(15)) | ((own >> 2) & splat_word(48));
  }
};

template <>
struct Unpacker<WeightFormat::kQ4K> : SixBitScales<false> {};
template <>
struct Unpacker<WeightFormat::kQ5K> : SixBitScales<true> {};

template <>
struct Unpacker<WeightFormat::kQ6K> {
  static constexpr int kBias = 32;
  PackedGroup at;

  LOCKSTEP_INLINE Words codes(int step) const {
    const Words low = at.line((at.group & 4) * 4 + (at.group & 1) * 8 + step) >> (at.group & 2) * 2;
    return low_nibbles(low) | (at.two_bits(32, step) << 4);
  }
  LOCKSTEP_INLINE Words scale(int half) const {
    return (at.field<8>(48, 2 * at.group + half) ^ splat_word(128)) - splat_word(128);
  }
};

}  // namespace lockstep::LOCKSTEP_ISA
