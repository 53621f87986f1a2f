#pragma once

// Loops that do nothing but read memory, or multiply integers, as fast as the machine can.

#include "kernels/generic/lanes.h"

namespace lockstep::LOCKSTEP_ISA {

inline void probe_read(const std::byte* data, size_t bytes, int streams, int32_t* sink) {
  constexpr size_t kAhead = 1024;
  const size_t length = bytes / streams;
  Words sum = splat_word(0);
  for (size_t offset = 0; offset < length; offset += kLineBytes) {
    for (int stream = 0; stream < streams; ++stream) {
      prefetch(data + stream * length + offset, kAhead);
      sum = sum ^ load_words(data + stream * length + offset);
    }
  }
  *sink = std::bit_cast<int32_t>(first_lane(as_floats(sum)));
}

inline uint64_t probe_int8(int rounds, int32_t* sink) {
  constexpr int kChains = kInt8Tile.panels * kInt8Tile.rows;
  int8_t x[kLineBytes];
  store(x, splat_word(*sink | 0x01020304));
  // If it saw that the lanes are equal, the compiler could do a part of them for all.
  asm volatile("" : "+m"(x));
  const Int8Weights weights = load_int8_weights(reinterpret_cast<const std::byte*>(x));
  Words sums[kChains];
  LOCKSTEP_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat_word(i);
  LOCKSTEP_NO_UNROLL for (int round = 0; round < rounds; ++round) {
    // The activations are opaque to the compiler, so that it cannot hoist the products.
    const int8_t* activations = x;
    asm volatile("" : "+r"(activations) : "m"(x));
    LOCKSTEP_UNROLL for (int i = 0; i < kChains; ++i) {
      sums[i] = dot_int8(sums[i], weights, activations + i / kInt8Tile.panels * 4);
    }
  }
  LOCKSTEP_UNROLL for (int i = 1; i < kChains; ++i) sums[0] = sums[0] + sums[i];
  *sink = std::bit_cast<int32_t>(sum_of_lanes(to_floats(sums[0])));
  return uint64_t{kChains} * kLineBytes * rounds;
}

}  // namespace lockstep::LOCKSTEP_ISA
