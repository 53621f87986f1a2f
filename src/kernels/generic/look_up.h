#pragma once

// Looking up four entries of a code book for each row. A way to do it is a type whose
//   look_up<kBook>(bytes, tops, levels)
// takes each entry's low byte and its top bits, a byte for each entry, and gives a word for each:
// the entry in the low half, and in the high half the entry shifted down by kLevelShift. With
// eight values in an entry, the low two bits of each nibble are then a level. With four, the low
// three of each byte are. The other bits may be anything.

#include "kernels/generic/lanes.h"

namespace lockstep::LOCKSTEP_ISA {

template <const auto& kBook>
inline constexpr int kLevelShift = kBook.kWidth == 8 ? 2 : 4;

// The indices of entries `first` and `first` + 2, in halves.
template <const auto& kBook>
LOCKSTEP_INLINE Words index_pairs(Words bytes, Words tops, int first) {
  const Words low = (bytes >> 8 * first) & splat_word(0x00FF00FF);
  if constexpr (kBook.kSize == 256) return low;
  return low | ((tops << 8 * (1 - first)) & splat_word(0xFF00FF00));
}

template <const auto& kBook>
constexpr auto level_words() {
  std::array<uint32_t, kBook.kSize> words{};
  for (int i = 0; i < kBook.kSize; ++i)
    words[i] = kBook.entries[i] | uint32_t{kBook.entries[i]} >> kLevelShift<kBook> << 16;
  return words;
}

#ifndef LOCKSTEP_PERMUTES_BOOKS
// By a load for each entry. Gathers are slower on AMD's CPUs, and far slower on some of Intel's.
struct LoadedEntries {
  template <const auto& kBook>
  LOCKSTEP_INLINE static void look_up(Words bytes, Words tops, Words* levels) {
    static constexpr auto kWords = level_words<kBook>();
    alignas(kLineBytes) uint16_t indices[2][2 * kLanes];
    store(indices[0], index_pairs<kBook>(bytes, tops, 0));
    store(indices[1], index_pairs<kBook>(bytes, tops, 1));
    // Reading them back is sooner than taking them out of vectors.
    asm("" : "+m"(indices));
    LOCKSTEP_NO_UNROLL for (int entry = 0; entry < 4; ++entry) {
      store(levels + entry, load_indexed(kWords.data(), indices[entry & 1] + (entry >> 1)));
    }
  }
};
using BookReader = LoadedEntries;
#endif

}  // namespace lockstep::LOCKSTEP_ISA
