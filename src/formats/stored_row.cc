#include "formats/stored_row.h"

#include "formats/formats.h"

namespace lockstep {
namespace {

template <typename Block>
constexpr bool kHasStoredBlocks = requires {
  Block::kStoredCols;
};

}  // namespace

int stored_block_cols(WeightFormat format) {
  return visit_format(format, []<typename Block>(Block /*block*/) {
    if constexpr (kHasStoredBlocks<Block>) {
      return Block::kStoredCols;
    } else {
      return 0;
    }
  });
}

void decode_stored_row(WeightFormat format, const std::byte* row, int cols, float* out) {
  visit_format(format, [&]<typename Block>(Block /*block*/) {
    if constexpr (kHasStoredBlocks<Block>) {
      for (int col = 0; col < cols; col += Block::kStoredCols, row += Block::kStoredBytes)
        Block::decode_stored(row, out + col);
    } else {
      wrong_format();
    }
  });
}

}  // namespace lockstep
