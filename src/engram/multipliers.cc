#include "engram/multipliers.h"

#include <array>
#include <bit>
#include <cstddef>
#include <limits>

namespace lockstep {
namespace {

using Uint128 = unsigned __int128;

constexpr uint32_t kSeedPerLayer = 10007;

constexpr Uint128 join(uint64_t high, uint64_t low) { return Uint128{high} << 64 | low; }

// A hash whose key moves on with each call.
struct RollingHash {
  uint32_t key;
  uint32_t step;

  uint32_t operator()(uint32_t value) {
    value ^= key;
    key *= step;
    value *= key;
    return value ^ (value >> 16);
  }
};

// numpy's SeedSequence.
std::array<uint64_t, 4> spread_seed(uint32_t seed) {
  RollingHash mix = {0x43B0D7E5, 0x931E8875};
  std::array<uint32_t, 4> pool = {seed, 0, 0, 0};
  for (uint32_t& word : pool) word = mix(word);
  for (size_t from = 0; from < pool.size(); ++from) {
    for (size_t to = 0; to < pool.size(); ++to) {
      if (to == from) continue;
      const uint32_t value = 0xCA01F9DDU * pool[to] - 0x4973F715U * mix(pool[from]);
      pool[to] = value ^ (value >> 16);
    }
  }
  RollingHash output = {0x8B51F9DD, 0x58F38DED};
  std::array<uint64_t, 4> words{};
  for (size_t half = 0; half < 2 * words.size(); ++half) {
    words[half / 2] |= uint64_t{output(pool[half % pool.size()])} << (half % 2 * 32);
  }
  return words;
}

class Pcg64 {
 public:
  explicit Pcg64(const std::array<uint64_t, 4>& seed)
      : increment_(2 * join(seed[2], seed[3]) + 1),
        state_((increment_ + join(seed[0], seed[1])) * kMultiplier + increment_) {}

  // By Lemire's method, as numpy draws for a bound above 2^32.
  uint64_t below(uint64_t bound) {
    while (true) {
      const Uint128 product = Uint128{next()} * bound;
      if (static_cast<uint64_t>(product) >= -bound % bound) return product >> 64;
    }
  }

 private:
  static constexpr Uint128 kMultiplier = join(0x2360ED051FC65DA4, 0x4385DF649FCCF645);

  uint64_t next() {
    state_ = state_ * kMultiplier + increment_;
    return std::rotr(static_cast<uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
  }

  Uint128 increment_;
  Uint128 state_;
};

}  // namespace

std::vector<uint64_t> engram_multipliers(int layer, int count, int folded_ids) {
  Pcg64 generator(spread_seed(kSeedPerLayer * layer));
  const uint64_t bound = std::numeric_limits<int64_t>::max() / folded_ids / 2;
  std::vector<uint64_t> multipliers(count);
  for (uint64_t& multiplier : multipliers) multiplier = 2 * generator.below(bound) + 1;
  return multipliers;
}

}  // namespace lockstep
