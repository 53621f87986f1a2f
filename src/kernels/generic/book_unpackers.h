#pragma once

// The unpackers of the formats with a code book. Each turns eight columns into a word of nibbles,
// which hold a level and a sign, and looks their codes up as FP4's are.

#include "kernels/generic/unpackers.h"

namespace lockstep::LOCKSTEP_ISA {

// What the nibbles stand for. In IQ1 the sign only shifts a code.
template <const auto& kBook>
constexpr int book_code(int nibble) {
  const int level = kBook.levels[nibble % 8];
  if (kBook.levels[0] < 0) return 8 * level + (nibble < 8 ? 1 : -1);
  return nibble < 8 ? level : -level;
}

// Four entries of each row: the first and third in one word's halves, the others in another's.
struct FourEntries {
  Words pairs[2];
};

// From their low bytes, and kTopBits more of each, which lie kTopStride bits apart.
template <const auto& kBook, int kTopBits = 0, int kTopStride = kTopBits>
LOCKSTEP_INLINE FourEntries look_up_entries(Words bytes, Words tops) {
  FourEntries found = {{bytes, bytes >> 8}};
  if constexpr (kTopBits > 0) {
    LOCKSTEP_UNROLL for (int i = 0; i < 2; ++i) {
      const Words own = tops >> i * kTopStride;
      found.pairs[i] = (found.pairs[i] & splat_word(0x00FF00FF)) |
                       (join_halves(own << 8, own << (24 - 2 * kTopStride)) &
                        splat_word(((1U << kTopBits) - 1) * 0x01000100));
    }
  }
  look_up_halves<kBook>(found.pairs);
  return found;
}

LOCKSTEP_INLINE Words unchain_signs(Words chain) {
  return (chain & splat_word(0x0FFFFFFF)) ^ (chain << 4);
}

// 2n + 1, where n is the lowest kBits bits.
template <int kBits>
LOCKSTEP_INLINE Words odd_scale(Words bits) {
  return ((bits << 1) & splat_word((2U << kBits) - 1)) | splat_word(1);
}

// A group's entries, and its signs in the order of spread_signs().
template <const auto& kBook, int kCodeBias>
struct BookGroup {
  static constexpr int kBias = kCodeBias;
  static constexpr NibbleTable kCodes = nibble_table(book_code<kBook>, kBias);

  FourEntries entries[kBook.kWidth == 8 ? 1 : 2];
  Words signs;

  LOCKSTEP_INLINE Words codes(int step) const {
    const int eight = step / 2;
    const Words sign = signs << (3 - eight);
    if constexpr (kBook.kWidth == 8) {
      const Words pair = entries[0].pairs[eight % 2];
      const Words levels =
          eight < 2 ? join_halves(pair, pair << 14) : join_halves(pair >> 16, pair >> 2);
      const Words nibbles = (levels & splat_word(0x33333333)) | (sign & splat_word(0x88888888));
      return look_up_bytes(kCodes, low_nibbles(nibbles >> step % 2 * 4));
    } else {
      const Words pair = entries[step / 4].pairs[step % 2];
      const Words levels =
          eight % 2 == 0 ? join_halves(pair, pair << 12) : join_halves(pair >> 16, pair >> 4);
      return look_up_bytes(kCodes,
                           low_nibbles(levels) | ((sign >> step % 2 * 4) & splat_word(0x08080808)));
    }
  }
};

template <>
struct Unpacker<WeightFormat::kIq1S> : BookGroup<kIq1Book, 9> {
  Words half;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : half(at.field<16>(8, at.group)) {
    entries[0] = look_up_entries<kIq1Book, 3>(at.line(at.group), half);
    signs = splat_word(0) - (half >> 15);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return odd_scale<3>(half >> 12); }
};

template <>
struct Unpacker<WeightFormat::kIq1M> : BookGroup<kIq1Book, 9> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at)
      : scales(at.from_field<16>(12, at.group / 2) >> (at.group & 1) * 6) {
    const Words high = at.from_field<16>(8, at.group);
    entries[0] = look_up_entries<kIq1Book, 3, 4>(at.line(at.group), high);
    // The first product gathers the four signs in the top nibble, and the second copies it.
    signs = (((high & splat_word(0x8888)) * splat_word(0x02490000)) >> 28) * splat_word(0x11111111);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<3>(scales >> 3 * half); }
};

template <>
struct Unpacker<WeightFormat::kIq2Xxs> : BookGroup<kIq2XxsBook, 43> {
  Words chain;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : chain(at.line(2 * at.group + 1)) {
    entries[0] = look_up_entries<kIq2XxsBook>(at.line(2 * at.group), chain);
    signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return (chain >> 27) | splat_word(1); }
};

template <>
struct Unpacker<WeightFormat::kIq2Xs> : BookGroup<kIq2XsBook, 43> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scales(at.from_field<8>(16, at.group)) {
    const Words chain = at.line(2 * at.group + 1);
    entries[0] = look_up_entries<kIq2XsBook, 1>(at.line(2 * at.group), chain >> 28);
    signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<4>(scales >> 4 * half); }
};

template <>
struct Unpacker<WeightFormat::kIq2S> : BookGroup<kIq2SBook, 43> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scales(at.from_field<8>(18, at.group)) {
    entries[0] = look_up_entries<kIq2SBook, 2>(at.line(at.group), at.from_field<8>(16, at.group));
    signs = at.line(8 + at.group);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<4>(scales >> 4 * half); }
};

template <>
struct Unpacker<WeightFormat::kIq3Xxs> : BookGroup<kIq3XxsBook, 62> {
  Words chain;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : chain(at.line(16 + at.group)) {
    entries[0] = look_up_entries<kIq3XxsBook>(at.line(2 * at.group), chain);
    entries[1] = look_up_entries<kIq3XxsBook>(at.line(2 * at.group + 1), chain);
    signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return (chain >> 27) | splat_word(1); }
};

template <>
struct Unpacker<WeightFormat::kIq3S> : BookGroup<kIq3SBook, 15> {
  Words scale_bits;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scale_bits(at.from_field<4>(26, at.group)) {
    const Words tops = at.from_field<8>(16, at.group);
    entries[0] = look_up_entries<kIq3SBook, 1>(at.line(2 * at.group), tops);
    entries[1] = look_up_entries<kIq3SBook, 1>(at.line(2 * at.group + 1), tops >> 4);
    signs = at.line(18 + at.group);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return odd_scale<4>(scale_bits); }
};

}  // namespace lockstep::LOCKSTEP_ISA
