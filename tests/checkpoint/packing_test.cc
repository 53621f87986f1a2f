#include "checkpoint/packing.h"

#include <random>

#include "base/arena.h"
#include "checkpoint/fixtures.h"
#include "kernels/plain_floats.h"

namespace lockstep::testing {
namespace {

// Views that no safetensors checkpoint of V4 gives: the right half of a wider matrix, at an odd
// offset, with any tile.
void expect_a_view_to_pack(WeightFormat format, ScaleTile tile) {
  constexpr int kRows = 1100;  // several pieces, and a ragged last panel
  constexpr int kCols = 256;
  constexpr uint64_t kStart = 3;
  const bool fp4 = format == WeightFormat::kFp4;
  const uint64_t row_bytes = fp4 ? kCols / 2 : kCols;
  const uint64_t scale_cols = kCols / tile.cols;
  std::mt19937 random(1);
  std::string bytes(kStart + kRows * 2 * row_bytes, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() & 0xF7);  // never E4M3's NaN
  const uint64_t values_at = kStart + row_bytes;
  const uint64_t scales_at = bytes.size() + scale_cols;
  for (int row = 0; row < kRows; row += tile.rows) {
    bytes.append(scale_cols, '\xFF');  // the left half's are NaN
    for (uint64_t i = 0; i < scale_cols; ++i) bytes += static_cast<char>(120 + random() % 16);
  }
  const TempDir temp;
  write_file(temp.path() / "weights", bytes);
  const File file = File::open(temp.path() / "weights");
  const StoredMatrix stored = {
      .values = {"w", &file, values_at, row_bytes, 2 * row_bytes},
      .format = format,
      .rows = kRows,
      .cols = kCols,
      .scales = StoredScales{
          {"s", &file, scales_at, scale_cols, 2 * scale_cols}, ScaleFormat::kE8m0, tile}};

  Arena arena;
  Matrix packed = packed_shape(stored, Precision::kF32);
  packed.data = arena.take<std::byte>(packed.bytes());
  Packer packer;
  packer.add(stored, packed);
  ThreadPool pool(2);
  packer.run({kernels_for(Isa::kAuto), pool});

  for (int row = 0; row < kRows; ++row) {
    for (int col = 0; col < kCols; ++col) {
      const uint8_t code = bytes[values_at + row * 2 * row_bytes + (fp4 ? col / 2 : col)];
      const uint8_t scale = bytes[scales_at + row / tile.rows * 2 * scale_cols + col / tile.cols];
      const double value = fp4 ? e2m1_value(code >> col % 2 * 4 & 15) : e4m3_value(code);
      const std::byte* data =
          packed.panel_data(0, row / kLanes) + col / kBlockCols * block_bytes(format);
      const float got = visit_format(
          format, [&](auto block) { return block.decode(data, row % kLanes, col % kBlockCols); });
      ASSERT_EQ(got, value * e8m0_value(scale)) << row << ", " << col;
    }
  }
}

TEST(Packer, PacksSomeColumnsOfAnFp4Matrix) { expect_a_view_to_pack(WeightFormat::kFp4, {1, 32}); }

TEST(Packer, PacksSomeColumnsOfAnFp8MatrixWithAnyTile) {
  for (const ScaleTile tile : {ScaleTile{32, 32}, {128, 128}, {48, 64}})
    expect_a_view_to_pack(WeightFormat::kFp8, tile);
}

}  // namespace
}  // namespace lockstep::testing
