#pragma once

// What the kernels take besides weights and cached rows.

#include "formats/layout.h"

namespace lockstep {

// Some panels of a packed matrix, over a run of its columns that starts at a block.
struct PanelRange {
  WeightFormat format;
  const std::byte* data;
  size_t panel_stride;
  int panels;
  int cols;  // a multiple of kGroupCols
};

// 128 activations of one token, and the sums that cancel the bias of unsigned weights. Columns 2j
// and 2j + 1 add up to at most 128 in size, so that their products with two unsigned bytes fit the
// 16 bits in which AVX2 adds them.
struct QuantizedBlock {
  int8_t values[kBlockCols];
  float scale;
  int32_t int8_offset;                        // -128 times the block's sum
  int32_t fp4_offsets[kBlockGroups];          // -kFp4Bias times each group's sum
  int16_t fp4_pair_offsets[kBlockGroups][2];  // the same, split by column mod 4 < 2 and >= 2
  int16_t sums[kBlockCols / kLanes];          // of each 16 values, for ggml's formats
};

// One head of an indexer query after rounding to FP4.
struct IndexQuery {
  QuantizedBlock doubled;      // its `scale` is not used
  float scales[kBlockGroups];  // each group's scale / 4, because keys are doubled too
};

// The angles of one position, spread over the 32 adjacent pairs: (cos, cos) and (-sin, sin).
struct Rotation {
  float cos[kRotaryCols];
  float sin[kRotaryCols];
};

// How a sublayer reads and writes the four streams.
struct StreamMix {
  float pre[4];
  float post[4];
  float carry[4][4];  // [old stream][new stream]
};

// Attention is summed in independent tiles of this many rows, which are merged in order.
inline constexpr int kAttentionTile = 64;

// Some heads of one token, and the cached rows that they see.
struct AttentionJob {
  float* heads;  // [head_count, dims]: queries on entry, outputs on return
  const float* sinks;
  int head_count;
  int dims;  // a multiple of 64
  RowFormat format;
  const std::byte* const* rows;
  int row_count;
  float* scratch;   // attention_scratch_floats(), aligned to a line
  int entries = 0;  // so many of the last rows have the following format instead
  RowFormat entry_format = RowFormat::kF32;
};

// What one tile gives one head: its output, then its largest logit and its total weight.
LOCKSTEP_HOST_DEVICE constexpr size_t attention_part_floats(int dims) { return dims + kLanes; }

LOCKSTEP_HOST_DEVICE constexpr size_t attention_scratch_floats(int heads, int dims) {
  const size_t lanes = (heads + kLanes - 1) / kLanes * kLanes;
  return lanes * (dims + kAttentionTile + 6) + size_t{kAttentionTile} * (dims + kLanes);
}

}  // namespace lockstep
