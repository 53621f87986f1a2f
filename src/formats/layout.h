#pragma once

// What all formats share. No layout depends on the instruction set, and every header of this folder
// compiles under nvcc too.

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

// No switch over formats has a default, so that every build lists those that a new format needs.
#pragma GCC diagnostic error "-Wswitch"

namespace lockstep {

inline constexpr int kLanes = 16;       // floats in a vector, and output rows in a panel
inline constexpr int kBlockCols = 128;  // inputs in a block
inline constexpr int kGroupCols = 32;   // inputs that share an FP4 scale
inline constexpr int kBlockGroups = kBlockCols / kGroupCols;
inline constexpr int kLineBytes = 64;
inline constexpr int kRotaryCols = 64;

enum class WeightFormat {
  kInt8,
  kFp4,
  kFp8,
  kBf16,
  kF32,
  // Only GGUF files have the rest.
  kF16,
  kQ8_0,
  kQ4_0,
  kMxfp4,
  kIq4Nl,
  kIq4Xs,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq1S,
  kIq1M,
  kIq2Xxs,
  kIq2Xs,
  kIq2S,
  kIq3Xxs,
  kIq3S,
};

// A matrix is cut into panels of 16 rows, and a panel into blocks of kCols columns, padded with
// zeros. A block is a run of 64-byte lines, each of which holds one 32-bit word of every row.
// Each format's header defines:
//   kName, kCols, kBytes  its name and the size of a block
//   kIntegerMatmul        whether it multiplies int8 activations; if not, int8 precision recodes it
//   pack_row()            one row's words of a block
//   decode()              the value in a row and column of a block
//   decode_stored()       kStoredCols values from kStoredBytes of a file, if no scales lie apart
// and gives the order of a product's operations, in which `total` is the running sum of one row and
// token over the blocks of a K slice.
template <WeightFormat kFormat>
struct WeightBlock;

// A window row or a compressed entry.
enum class RowFormat { kFp8Bf16, kFp8F32, kF32, kFp8Blocks, kFp4Blocks };

// Each format's header defines bytes(), encode() and decode(). Attention works on decoded floats.
template <RowFormat kFormat>
struct CacheRow;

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

// For the cases of a switch that its caller has ruled out.
[[noreturn]] LOCKSTEP_HOST_DEVICE inline void wrong_format() {
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  __builtin_trap();
#endif
}

// `data` may have any alignment.
template <typename T>
LOCKSTEP_HOST_DEVICE T element_at(const void* data, size_t index) {
  T value;
  memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

LOCKSTEP_HOST_DEVICE inline uint32_t block_word(const std::byte* block, int line, int row) {
  return element_at<uint32_t>(block, line * kLanes + row);
}

// Starts a row's words with its stored values from `first_col` on, and zeros where the block is not
// full. Returns how many groups of 32 columns there are.
template <typename Block>
LOCKSTEP_HOST_DEVICE int copy_stored_groups(const StoredPanel& source, int row, int first_col,
                                            uint32_t* words) {
  constexpr int kGroupBytes = kGroupCols * Block::kBits / 8;
  const std::byte* values = source.values + row * source.row_stride + first_col * Block::kBits / 8;
  const int left = source.cols - first_col;
  const int groups = (left < Block::kCols ? left : Block::kCols) / kGroupCols;
  if (left < Block::kCols) memset(words, 0, Block::kLines * sizeof(uint32_t));
  for (int group = 0; group < groups; ++group)
    memcpy(words + group * kGroupBytes / 4, values + group * kGroupBytes, kGroupBytes);
  return groups;
}

}  // namespace lockstep
