#pragma once

// F16, E4M3 and E2M1 codes, and power-of-two scales.

#include "kernels/generic/lanes.h"

namespace lockstep::LOCKSTEP_ISA {

// As decode_e8m0().
LOCKSTEP_INLINE Floats power_of_two(Words biased_exponent) {
  return as_floats(biased_exponent << 23);
}

// Reading a subnormal code as if it were normal gives some f below the smallest normal number m,
// and its true value is 2f - m. For normal codes that is at least f, so a minimum picks the right
// one without a branch; encoding inverts this with a maximum.
template <int kMantissaBits, int kSignPosition, uint32_t kSmallestNormalExponent>
struct SmallFloat {
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (kSmallestNormalExponent - 1) << 23;

  // Bits above the sign are ignored.
  LOCKSTEP_INLINE static Floats decode(Words code) {
    const Words magnitude = code & splat_word((1U << kSignPosition) - 1);
    const Floats f = as_floats((magnitude << kShift) + splat_word(kRebias));
    const Floats value = min(f, f + f - splat(decode_e8m0(kSmallestNormalExponent)));
    return as_floats(as_words(value) | (code >> kSignPosition << 31));
  }

  // Rounds to nearest, ties to even. The value must be in the format's range.
  LOCKSTEP_INLINE static Words encode(Floats value) {
    const Floats smallest = splat(decode_e8m0(kSmallestNormalExponent));
    const Floats binade = max(as_floats(as_words(value) & splat_word(0x7F800000)), smallest);
    const Floats magic = binade * splat(1 << kShift);
    const Floats rounded = (abs(value) + magic) - magic;
    const Floats f = max(rounded, (rounded + smallest) * splat(0.5F));
    return ((as_words(f) - splat_word(kRebias)) >> kShift) |
           (as_words(value) >> 31 << kSignPosition);
  }
};

using F16 = SmallFloat<10, 15, 127 - 14>;
using E4m3 = SmallFloat<3, 7, 127 - 6>;
using E2m1 = SmallFloat<1, 3, 127>;

// The scale of `group` in each row of a kFp4 block.
LOCKSTEP_INLINE Floats fp4_scales(const std::byte* block, int group) {
  return power_of_two((load_words(block + 16 * kLineBytes) >> (8 * group)) & splat_word(0xFF));
}

}  // namespace lockstep::LOCKSTEP_ISA
