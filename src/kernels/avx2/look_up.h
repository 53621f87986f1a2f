#pragma once

// look_up_halves() of portable/vectors.h.

namespace lockstep::avx2 {

// A book of 256 as shuffles take it: for each run of 16 entries, their low bytes and their high
// ones. Within a half of the book, a run is stored as its XOR with the one before.
struct ShuffledBook {
  NibbleTable runs[16][2];
};

template <const auto& kBook>
constexpr ShuffledBook shuffled_book() {
  ShuffledBook book{};
  for (int i = 0; i < 256; ++i) {
    const int change = kBook.entries[i] ^ (i % 128 < 16 ? 0 : kBook.entries[i - 16]);
    book.runs[i / 16][0].bytes[i % 16] = static_cast<uint8_t>(change);
    book.runs[i / 16][1].bytes[i % 16] = static_cast<uint8_t>(change >> 8);
  }
  return book;
}

// A shuffle gives zero for a negative index. So as the indices count down by 16, each collects the
// changes up to its own run.
LOCKSTEP_INLINE void shuffle_halves(const ShuffledBook& book, Words (&indices)[2]) {
  const Words first = indices[0] & splat_word(0x00FF00FF);
  const Words second = indices[1] & splat_word(0x00FF00FF);
  const Words bytes = {_mm256_packus_epi16(first.low, second.low),
                       _mm256_packus_epi16(first.high, second.high)};
  const __m256i run_length = _mm256_set1_epi8(16);
  Words low = splat_word(0);
  Words high = splat_word(0);
  Words left = bytes;
  LOCKSTEP_UNROLL for (int run = 0; run < 16; ++run) {
    if (run == 8) left = bytes ^ splat_word(0x80808080);
    low = accumulate_bits(low, look_up_bytes(book.runs[run][0], left));
    high = accumulate_bits(high, look_up_bytes(book.runs[run][1], left));
    left = {_mm256_subs_epi8(left.low, run_length), _mm256_subs_epi8(left.high, run_length)};
  }
  indices[0] = {_mm256_unpacklo_epi8(low.low, high.low), _mm256_unpacklo_epi8(low.high, high.high)};
  indices[1] = {_mm256_unpackhi_epi8(low.low, high.low), _mm256_unpackhi_epi8(low.high, high.high)};
}

// Reads two bytes past each entry, which the book's levels provide after the last.
template <const auto& kBook>
LOCKSTEP_INLINE Words gather_entries(Words indices) {
  const auto* entries = reinterpret_cast<const int*>(&kBook);
  const Words kept = indices & splat_word(kBook.kSize - 1);
  return {_mm256_i32gather_epi32(entries, kept.low, 2),
          _mm256_i32gather_epi32(entries, kept.high, 2)};
}

template <const auto& kBook>
LOCKSTEP_INLINE void look_up_halves(Words (&indices)[2]) {
  if constexpr (kBook.kSize == 256) {
    static constexpr ShuffledBook kShuffled = shuffled_book<kBook>();
    shuffle_halves(kShuffled, indices);
  } else {
    LOCKSTEP_UNROLL for (Words& pair : indices) {
      pair = join_halves(gather_entries<kBook>(pair), gather_entries<kBook>(pair >> 16) << 16);
    }
  }
}

}  // namespace lockstep::avx2
