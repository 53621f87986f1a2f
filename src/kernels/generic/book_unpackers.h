#pragma once

// The unpackers of the formats with a code book. Each makes nibbles of a level and a sign, and
// looks their codes up as FP4's are.

#include "kernels/generic/look_up.h"
#include "kernels/generic/unpackers.h"

namespace lockstep::LOCKSTEP_ISA {

constexpr bool has_code_book(WeightFormat format) {
  using enum WeightFormat;
  return format == kIq1S || format == kIq1M || format == kIq2Xxs || format == kIq2Xs ||
         format == kIq2S || format == kIq3Xxs || format == kIq3S;
}

// What the nibbles stand for. The sign lies just above the level, and in IQ1 only shifts a code.
template <const auto& kBook>
constexpr int book_code(int nibble) {
  constexpr int kSign = kBook.kWidth == 8 ? 4 : 8;
  const int8_t level = kBook.levels[nibble % kSign];
  const int sign = (nibble & kSign) == 0 ? 1 : -1;
  return kBook.levels[0] < 0 ? 8 * level + sign : sign * level;
}

// The lowest four fields of kBits bits, which lie kStride bits apart, each in a byte.
template <int kBits, int kStride = kBits>
LOCKSTEP_INLINE Words fields_to_bytes(Words fields) {
  fields = fields & splat_word((1U << 4 * kStride) - 1);
  fields =
      (fields | (fields << (16 - 2 * kStride))) & splat_word(((1U << 2 * kStride) - 1) * 0x10001);
  return (fields | (fields << (8 - kStride))) & splat_word(((1U << kBits) - 1) * 0x01010101);
}

LOCKSTEP_INLINE Words unchain_signs(Words chain) {
  return (chain & splat_word(0x0FFFFFFF)) ^ (chain << 4);
}

// 2n + 1, where n is the lowest kBits bits.
template <int kBits>
LOCKSTEP_INLINE Words odd_scale(Words bits) {
  return ((bits << 1) & splat_word((2U << kBits) - 1)) | splat_word(1);
}

// A group's levels, and its signs in the order of spread_signs().
template <const auto& kBook, int kCodeBias, typename Reader>
struct BookGroup {
  static constexpr int kBias = kCodeBias;
  static constexpr NibbleTable kCodes = nibble_table(book_code<kBook>, kBias);

  Words levels[kGroupCols / kBook.kWidth];
  Words signs;

  LOCKSTEP_INLINE void look_up(Words bytes, Words tops, int first = 0) {
    Reader::template look_up<kBook>(bytes, tops, levels + first);
  }

  LOCKSTEP_INLINE Words codes(int step) const {
    const int eight = step / 2;
    if constexpr (kBook.kWidth == 8) {
      const Words sign = eight < 3 ? signs << (2 - eight) : signs >> 1;
      const Words nibbles =
          (levels[eight] & splat_word(0x33333333)) | (sign & splat_word(0x44444444));
      return look_up_bytes(kCodes, nibbles >> step % 2 * 4);
    } else {
      const Words sign = step % 2 == 0 ? signs << (3 - eight) : signs >> (1 + eight);
      return look_up_bytes(
          kCodes, (levels[step] & splat_word(0x07070707)) | (sign & splat_word(0x08080808)));
    }
  }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq1S, Reader> : BookGroup<kIq1Book, 9, Reader> {
  Words half;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : half(at.field<16>(8, at.group)) {
    this->look_up(at.line(at.group), fields_to_bytes<3>(half));
    this->signs = splat_word(0) - (half >> 15);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return odd_scale<3>(half >> 12); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq1M, Reader> : BookGroup<kIq1Book, 9, Reader> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at)
      : scales(at.from_field<16>(12, at.group / 2) >> (at.group & 1) * 6) {
    const Words high = at.from_field<16>(8, at.group);
    this->look_up(at.line(at.group), fields_to_bytes<3, 4>(high));
    // The first product gathers the four signs in the top nibble, and the second copies it.
    this->signs =
        (((high & splat_word(0x8888)) * splat_word(0x02490000)) >> 28) * splat_word(0x11111111);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<3>(scales >> 3 * half); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq2Xxs, Reader> : BookGroup<kIq2XxsBook, 43, Reader> {
  Words chain;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : chain(at.line(2 * at.group + 1)) {
    this->look_up(at.line(2 * at.group), splat_word(0));
    this->signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return (chain >> 27) | splat_word(1); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq2Xs, Reader> : BookGroup<kIq2XsBook, 43, Reader> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scales(at.from_field<8>(16, at.group)) {
    const Words chain = at.line(2 * at.group + 1);
    this->look_up(at.line(2 * at.group), fields_to_bytes<1>(chain >> 28));
    this->signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<4>(scales >> 4 * half); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq2S, Reader> : BookGroup<kIq2SBook, 43, Reader> {
  Words scales;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scales(at.from_field<8>(18, at.group)) {
    this->look_up(at.line(at.group), fields_to_bytes<2>(at.from_field<8>(16, at.group)));
    this->signs = at.line(8 + at.group);
  }
  LOCKSTEP_INLINE Words scale(int half) const { return odd_scale<4>(scales >> 4 * half); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq3Xxs, Reader> : BookGroup<kIq3XxsBook, 62, Reader> {
  Words chain;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : chain(at.line(16 + at.group)) {
    this->look_up(at.line(2 * at.group), splat_word(0));
    this->look_up(at.line(2 * at.group + 1), splat_word(0), 4);
    this->signs = unchain_signs(chain);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return (chain >> 27) | splat_word(1); }
};

template <typename Reader>
struct Unpacker<WeightFormat::kIq3S, Reader> : BookGroup<kIq3SBook, 15, Reader> {
  Words scale_bits;

  LOCKSTEP_INLINE explicit Unpacker(PackedGroup at) : scale_bits(at.from_field<4>(26, at.group)) {
    const Words tops = at.from_field<8>(16, at.group);
    this->look_up(at.line(2 * at.group), fields_to_bytes<1>(tops));
    this->look_up(at.line(2 * at.group + 1), fields_to_bytes<1>(tops >> 4), 4);
    this->signs = at.line(18 + at.group);
  }
  LOCKSTEP_INLINE Words scale(int /*half*/) const { return odd_scale<4>(scale_bits); }
};

}  // namespace lockstep::LOCKSTEP_ISA
