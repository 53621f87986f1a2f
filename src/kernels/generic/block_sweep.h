#pragma once

#include "kernels/generic/matmul_tiles.h"

namespace lockstep::LOCKSTEP_ISA {

template <typename Kernel, int P, int... T>
constexpr auto tiles_by_rows(std::integer_sequence<int, T...> /*rows*/) {
  return std::array{&Kernel::template run<P, T + 1>...};
}

// Takes all rows over one block, in tiles of nearly equal height.
template <typename Kernel, int P>
class BlockSweep {
 public:
  // For each line that a tile reads, the tiles together prefetch `line_bytes`.
  explicit BlockSweep(int rows, int line_bytes = kLineBytes)
      : tiles_(ceil_div(rows, kRows)),
        fewest_(rows / tiles_),
        longer_(rows % tiles_),
        ahead_step_(ceil_div(line_bytes, tiles_)) {}

  void run(Tile<typename Kernel::Input> tile) const {
    static constexpr auto kTiles =
        tiles_by_rows<Kernel, P>(std::make_integer_sequence<int, kRows>());
    tile.ahead_step = ahead_step_;
    for (int index = 0; index < tiles_; ++index) {
      const int count = fewest_ + (index < longer_ ? 1 : 0);
      kTiles[count - 1](tile);
      tile.inputs += count;
      tile.totals += count * P;
      tile.ahead += block_lines(Kernel::kFormat) * ahead_step_;
    }
  }

 private:
  static constexpr int kRows = Kernel::kShape.rows;

  int tiles_;
  int fewest_;
  int longer_;
  int ahead_step_;
};

}  // namespace lockstep::LOCKSTEP_ISA
