#pragma once

// What the IQ1, IQ2 and IQ3 formats share: code books, and the packed order of signs.

#include "formats/layout.h"

namespace lockstep {

// An entry gives kValues weights, each as the number of one of a few levels. Those numbers lie
// where a few shifts spread them over the nibbles of a word.
template <int kEntries, int kValues>
struct CodeBook {
  static constexpr int kSize = kEntries;
  static constexpr int kWidth = kValues;

  alignas(kLineBytes) uint16_t entries[kEntries];
  int8_t levels[8];
};

template <const auto& kBook>
LOCKSTEP_HOST_DEVICE int book_value(uint32_t entry, int place) {
#ifdef __CUDA_ARCH__
  static constexpr auto kOwn = kBook;  // a device cannot read the host's
#else
  const auto& kOwn = kBook;
#endif
  const int bits = kOwn.entries[entry] >> place % 2 * 8;
  return kOwn.levels[kOwn.kWidth == 4 ? bits >> place / 2 * 4 & 7
                                      : bits >> (place / 4 * 4 + (place & 2)) & 3];
}

// A file has the sign of a group's column 8e + 4h + b in that bit of a word. A packed block has it
// in bit 8b + 4h + e, so that one shift brings eight signs beside their weights.
LOCKSTEP_HOST_DEVICE inline uint32_t spread_signs(uint32_t signs) {
  const uint32_t near = (signs ^ signs >> 7) & 0x00AA00AA;
  signs ^= near ^ near << 7;
  const uint32_t far = (signs ^ signs >> 14) & 0x0000CCCC;
  return signs ^ far ^ far << 14;
}

LOCKSTEP_HOST_DEVICE inline int spread_sign(uint32_t signs, int col) {
  return (signs >> (col % 4 * 8 + (col & 4) + col / 8 % 4) & 1) != 0 ? -1 : 1;
}

// Some formats leave out every eighth sign, which makes the count of negative ones even. Each of
// the seven spread nibbles is then packed as its XOR with all below it, so the missing one takes no
// extra work. `sevens` has seven signs in each byte. The result's top nibble is free.
LOCKSTEP_HOST_DEVICE inline uint32_t chain_signs(uint32_t sevens) {
  uint32_t chain = spread_signs(sevens);
  chain ^= chain << 4;
  chain ^= chain << 8;
  return (chain ^ chain << 16) & 0x0FFFFFFF;
}

// The same from four fields of seven bits, below a nibble that is kept.
LOCKSTEP_HOST_DEVICE inline uint32_t chain_sign_fields(uint32_t word) {
  return (word & 0xF0000000) | chain_signs((word & 0x7F) | (word << 1 & 0x7F00) |
                                           (word << 2 & 0x7F0000) | (word << 3 & 0x7F000000));
}

LOCKSTEP_HOST_DEVICE inline int chained_sign(uint32_t chain, int col) {
  return spread_sign((chain & 0x0FFFFFFF) ^ chain << 4, col);
}

}  // namespace lockstep
