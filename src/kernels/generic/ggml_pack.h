#pragma once

// From a GGUF file's rows to packed blocks of the same format, as GgmlBlock's pack_row().

#include "kernels/generic/packed_group.h"

namespace lockstep::LOCKSTEP_ISA {

// Transposes `words` words of each row into lines, and reads nothing beyond them.
inline void transpose_words(const std::byte* from, size_t stride, int rows, int words,
                            uint32_t* lines) {
  if (words < kLanes) {
    for (int row = 0; row < kLanes; ++row) {
      for (int word = 0; word < words; ++word)
        lines[word * kLanes + row] =
            row < rows ? element_at<uint32_t>(from + row * stride, word) : 0;
    }
    return;
  }
  for (int done = 0; done < words; done += kLanes) {
    const int first = std::min(done, words - kLanes);
    transpose(from + 4 * first, stride, rows, lines + first * kLanes, kLineBytes);
  }
}

// Of the F16 numbers in the low halves.
LOCKSTEP_INLINE uint32_t infinite_f16_mask(Words codes) {
  return greater_mask(codes & splat_word(0x7FFF), splat_word(0x7BFF));
}

// Returns false if a step is not finite.
template <WeightFormat kFormat>
bool pack_ggml_blocks(const StoredPanel& source, std::byte* out) {
  using Block = WeightBlock<kFormat>;
  constexpr int kBytes = Block::kStoredBytes * kLanes;
  const std::byte* stored = source.values;
  uint32_t faults = 0;
  int col = 0;
  for (; col < source.cols;
       col += Block::kStoredCols, stored += Block::kStoredBytes, out += kBytes) {
    alignas(kLineBytes) uint32_t lines[Block::kWords * kLanes];
    transpose_words(stored + (Block::kLoneStepLeads ? 2 : 0), source.row_stride, source.rows,
                    Block::kWords, lines);
    LOCKSTEP_NO_UNROLL for (int group = 0; group < Block::kStoredCols / kGroupCols; ++group) {
      // The compiler makes vectors of this loop.
      LOCKSTEP_NO_UNROLL for (int row = 0; row < kLanes; ++row)
          Block::arrange(lines + row, kLanes, group);
    }
    std::memcpy(out, lines, sizeof lines);
    if constexpr (Block::kHasLoneStep) {
      uint16_t steps[kLanes] = {};
      LOCKSTEP_NO_UNROLL for (int row = 0; row < source.rows; ++row) {
        steps[row] = element_at<uint16_t>(stored + row * source.row_stride,
                                          Block::kLoneStepLeads ? 0 : 2 * Block::kWords);
      }
      std::memcpy(out + sizeof lines, steps, sizeof steps);
    }
    const Words codes = step_codes<kFormat>({out, 0});
    faults |= infinite_f16_mask(codes);
    if constexpr (Block::kHasOffsets) faults |= infinite_f16_mask(codes >> 16);
  }
  std::memset(out, 0, (round_up(col, Block::kCols) - col) / Block::kStoredCols * kBytes);
  return faults == 0;
}

}  // namespace lockstep::LOCKSTEP_ISA
