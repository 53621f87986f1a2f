#pragma once

// How weights, activations and cached rows lie in memory. No layout depends on the instruction set.

#include <cstddef>
#include <cstdint>

namespace lockstep {

inline constexpr int kLanes = 16;       // floats in a vector, and output rows in a panel
inline constexpr int kBlockCols = 128;  // inputs in a block
inline constexpr int kGroupCols = 32;   // inputs that share an FP4 scale
inline constexpr int kBlockGroups = kBlockCols / kGroupCols;
inline constexpr int kLineBytes = 64;

// A matrix is cut into panels of 16 rows, and a panel into blocks of 128 columns, padded with
// zeros. A block is a run of 64-byte lines, each of which holds one 32-bit word of every row:
enum class WeightFormat {
  kInt8,  // 32 words of four values + 128, then a float scale
  kFp4,   // 16 words whose byte j holds columns j (low) and j + 4, then a word of four E8M0 scales
  kFp8,   // 32 words of four E4M3 values, then a float scale for each 32 columns
  kBf16,  // 64 words of two values
  kF32,   // 128 words
};

constexpr int block_lines(WeightFormat format) {
  constexpr int kLines[] = {33, 17, 36, 64, 128};
  return kLines[static_cast<int>(format)];
}

constexpr size_t block_bytes(WeightFormat format) { return block_lines(format) * kLineBytes; }

// Some panels of a packed matrix, over a run of its columns that starts at a block.
struct PanelRange {
  WeightFormat format;
  const std::byte* data;
  size_t panel_stride;
  int panels;
  int cols;  // a multiple of kGroupCols
};

// Up to 16 rows of a matrix as a checkpoint stores them, over `cols` columns.
struct StoredPanel {
  WeightFormat format;  // any but kInt8
  const std::byte* values;
  size_t row_stride;
  int rows;
  int cols;
  const float* fp8_scales;    // one for each 32 columns, shared by the rows
  const uint8_t* fp4_scales;  // one for each 32 columns of each row
  size_t fp4_scale_stride;
};

// Twice an FP4 value is a whole number from -12 to 12; integer products add this to make it
// unsigned.
inline constexpr int kFp4Bias = 12;

// 128 activations of one token, and the sums that cancel the bias of unsigned weights. Columns 2j
// and 2j + 1 add up to at most 128 in size, so that their products with two unsigned bytes fit the
// 16 bits in which AVX2 adds them.
struct QuantizedBlock {
  int8_t values[kBlockCols];
  float scale;
  int32_t int8_offset;                        // -128 times the block's sum
  int32_t fp4_offsets[kBlockGroups];          // -kFp4Bias times each group's sum
  int16_t fp4_pair_offsets[kBlockGroups][2];  // the same, split by column mod 4 < 2 and >= 2
};

// One head of an indexer query after rounding to FP4.
struct IndexQuery {
  QuantizedBlock doubled;      // its `scale` is not used
  float scales[kBlockGroups];  // each group's scale / 4, because keys are doubled too
};

inline constexpr int kRotaryCols = 64;
inline constexpr int kFp8GroupCols = 64;

// A window row or a compressed entry. The rounded formats hold the last 64 (rotary) dims, then the
// others as E4M3, then an E8M0 scale for each 64 of those.
enum class RowFormat { kFp8Bf16, kFp8F32, kF32 };

constexpr size_t rotary_bytes(RowFormat format) {
  return kRotaryCols * (format == RowFormat::kFp8Bf16 ? 2 : 4);
}

constexpr size_t row_bytes(RowFormat format, int dims) {
  if (format == RowFormat::kF32) return dims * sizeof(float);
  const size_t fp8_dims = dims - kRotaryCols;
  return (rotary_bytes(format) + fp8_dims + fp8_dims / kFp8GroupCols + 7) / 8 * 8;
}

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
  float* scratch;  // attention_scratch_floats(), aligned to a line
};

// What one tile gives one head: its output, then its largest logit and its total weight.
constexpr size_t attention_part_floats(int dims) { return dims + kLanes; }

constexpr size_t attention_scratch_floats(int heads, int dims) {
  const size_t lanes = (heads + kLanes - 1) / kLanes * kLanes;
  return lanes * (dims + kAttentionTile + 6) + size_t{kAttentionTile} * (dims + kLanes);
}

}  // namespace lockstep
