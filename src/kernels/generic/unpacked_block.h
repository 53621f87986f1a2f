#pragma once

// 128 columns of any of ggml's formats, unpacked once for many tokens, and the tile over them.

#include "kernels/generic/book_unpackers.h"
#include "kernels/generic/matmul_tiles.h"

namespace lockstep::LOCKSTEP_ISA {

// How a format's factors are to be read.
struct CodeScheme {
  int bias;
  int scale_cols;     // 16, 32, or 128 if the codes have been multiplied by their scales
  bool float_scales;  // they are the steps of stored blocks of 32
  bool has_offsets;
};

struct alignas(kLineBytes) UnpackedBlock {
  Words codes[kBlockCols / 4];
  Words scales[kBlockCols / kLanes];
  Words offsets[kBlockGroups];
  Floats steps;
  Floats offset_steps;  // negated
  CodeScheme scheme;
};

// Where a product stands in a panel.
struct PackedPlace {
  const std::byte* block;
  int first_group;  // 0 or 4
  size_t ahead;     // from the block to the one that is to be prefetched
};

// A group's share of the next block's lines.
template <typename Block>
LOCKSTEP_INLINE void prefetch_group(PackedPlace place, int group) {
  constexpr int kShare = Block::kBytes / (Block::kCols / kGroupCols);
  LOCKSTEP_UNROLL for (int offset = 0; offset < kShare; offset += kLineBytes) {
    prefetch(place.block, place.ahead + group * kShare + offset);
  }
}

template <WeightFormat kFormat>
void unpack_block(PackedPlace place, UnpackedBlock& out) {
  using Block = WeightBlock<kFormat>;
  constexpr bool kFloatScales = Block::kStoredCols == kGroupCols;
  // Only here does a code times its scale fit a byte.
  constexpr bool kMultiplied = kFormat == WeightFormat::kQ2K;
  constexpr int kScales = kGroupCols / Block::kScaleCols;
  out.scheme = {Unpacker<kFormat>::kBias, kMultiplied ? kBlockCols : Block::kScaleCols,
                kFloatScales, Block::kHasOffsets};
  LOCKSTEP_NO_UNROLL for (int group = 0; group < kBlockGroups; ++group) {
    prefetch_group<Block>(place, place.first_group + group);
    const PackedGroup at = group_of<Block>(place.block, place.first_group + group);
    const Unpacker<kFormat> unpacker{at};
    LOCKSTEP_UNROLL for (int half = 0; half < kScales; ++half) {
      Words scale;
      if constexpr (kFloatScales) {
        scale = as_words(steps_of<kFormat>(at));
      } else {
        scale = unpacker.scale(half);
      }
      out.scales[group * kScales + half] = scale;
      LOCKSTEP_UNROLL for (int i = 0; i < kGroupSteps / kScales; ++i) {
        const int step = half * kGroupSteps / kScales + i;
        const Words codes = unpacker.codes(step);
        out.codes[group * kGroupSteps + step] = kMultiplied ? codes * scale : codes;
      }
    }
    if constexpr (Block::kHasOffsets) out.offsets[group] = unpacker.offsets();
  }
  if constexpr (!kFloatScales) out.steps = steps_of<kFormat>({place.block, 0});
  if constexpr (Block::kHasOffsets)
    out.offset_steps = negated_offset_steps<kFormat>({place.block, 0});
}

// Writes the decoded weights as a kF32 block.
inline void decode_unpacked(const UnpackedBlock& block, std::byte* out) {
  const CodeScheme scheme = block.scheme;
  for (int col = 0; col < kBlockCols; ++col) {
    const Words byte = (block.codes[col / 4] >> col % 4 * 8) + splat_word(128 - scheme.bias);
    Words code = (byte & splat_word(0xFF)) - splat_word(128);
    Floats weight;
    if (scheme.float_scales) {
      weight = to_floats(code) * as_floats(block.scales[col / kGroupCols]);
    } else {
      if (scheme.scale_cols < kBlockCols) code = code * block.scales[col / scheme.scale_cols];
      weight = to_floats(code) * block.steps;
    }
    if (scheme.has_offsets) {
      const Words offset = (block.offsets[col / kGroupCols] >> (col & 16)) & splat_word(0xFFFF);
      weight = fma(to_floats(offset), block.offset_steps, weight);
    }
    store(out + col * kLineBytes, weight);
  }
}

// Where the sum over 16 or 32 columns starts, so that the codes' bias cancels.
LOCKSTEP_INLINE Words start_codes(const QuantizedBlock& x, int col, int cols, int bias) {
  const int16_t* sums = x.sums + col / kLanes;
  return splat_word(-bias * (sums[0] + (cols > kLanes ? sums[1] : 0)));
}

// With tile.weights pointing at P UnpackedBlocks. One dot_codes() takes kSteps vectors.
template <int kSteps>
struct UnpackedMatmul {
  using Input = QuantizedBlock;
  static constexpr WeightFormat kFormat = WeightFormat::kInt8;  // it prefetches no weights
  static constexpr TileShape kShape = kInt8Tile;

  template <int P, int T>
  static void run(const Tile<Input>& tile) {
    const auto* blocks = reinterpret_cast<const UnpackedBlock*>(tile.weights);
    const CodeScheme scheme = blocks->scheme;
    const QuantizedBlock* x[T];
    Words sums[T][P];  // floats, if the scales are
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
      x[t] = tile.inputs[t] + tile.block;
      for (size_t offset = 0; offset < sizeof(Input); offset += kLineBytes)
        prefetch(x[t] + 1, offset);
      LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) sums[t][p] = splat_word(0);
    }
    LOCKSTEP_NO_UNROLL for (int col = 0, run = 0; col < kBlockCols; ++run) {
      // Keeps these in memory, and the registers free for the parts.
      asm("" : "+m"(sums));
      Words parts[T][P];
      LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
        const Words start = start_codes(*x[t], col, scheme.scale_cols, scheme.bias);
        LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) parts[t][p] = start;
      }
      const int end = col + scheme.scale_cols;
      if (end <= col) __builtin_unreachable();
      LOCKSTEP_NO_UNROLL for (; col < end; col += 4 * kSteps) add_steps(blocks, x, col, parts);
      add_parts(blocks, scheme, run, parts, sums);
    }
    asm("" : "+m"(sums));
    LOCKSTEP_NO_UNROLL for (int t = 0; t < T; ++t) {
      finish<P>(blocks, scheme, tile.inputs[t][tile.block], sums[t], tile.totals + t * P);
    }
  }

 private:
  template <int P, int T>
  LOCKSTEP_INLINE static void add_steps(const UnpackedBlock* blocks,
                                        const QuantizedBlock* const (&x)[T], unsigned col,
                                        Words (&parts)[T][P]) {
    Words codes[P][kSteps];
    LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) {
      LOCKSTEP_UNROLL for (int i = 0; i < kSteps; ++i) codes[p][i] = blocks[p].codes[col / 4 + i];
    }
    LOCKSTEP_UNROLL for (int t = 0; t < T; ++t) {
      LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) {
        parts[t][p] = dot_codes(parts[t][p], codes[p], x[t]->values + col);
      }
    }
  }

  template <int P, int T>
  LOCKSTEP_INLINE static void add_parts(const UnpackedBlock* blocks, CodeScheme scheme, int run,
                                        const Words (&parts)[T][P], Words (&sums)[T][P]) {
    if (scheme.float_scales) {
      LOCKSTEP_UNROLL for (int i = 0; i < T * P; ++i) {
        Words& sum = sums[i / P][i % P];
        sum = as_words(fma(to_floats(parts[i / P][i % P]), as_floats(blocks[i % P].scales[run]),
                           as_floats(sum)));
      }
    } else if (scheme.scale_cols == kBlockCols) {
      LOCKSTEP_UNROLL for (int i = 0; i < T * P; ++i) sums[i / P][i % P] = parts[i / P][i % P];
    } else {
      LOCKSTEP_UNROLL for (int i = 0; i < T * P; ++i) {
        Words& sum = sums[i / P][i % P];
        sum = sum + parts[i / P][i % P] * blocks[i % P].scales[run];
      }
    }
  }

  template <int P>
  LOCKSTEP_INLINE static void finish(const UnpackedBlock* blocks, CodeScheme scheme,
                                     const QuantizedBlock& x, const Words* sums, Floats* totals) {
    LOCKSTEP_UNROLL for (int p = 0; p < P; ++p) {
      Floats term = scheme.float_scales ? as_floats(sums[p]) : to_floats(sums[p]) * blocks[p].steps;
      if (scheme.has_offsets) {
        Words offsets = splat_word(0);
        LOCKSTEP_UNROLL for (int group = 0; group < kBlockGroups; ++group) {
          offsets = dot_halves(offsets, blocks[p].offsets[group], x.sums + 2 * group);
        }
        term = fma(to_floats(offsets), blocks[p].offset_steps, term);
      }
      totals[p] = fma(term, splat(x.scale), totals[p]);
    }
  }
};

}  // namespace lockstep::LOCKSTEP_ISA
