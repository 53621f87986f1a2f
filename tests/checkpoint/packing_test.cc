#include "checkpoint/packing.h"

#include <random>

#include "base/arena.h"
#include "checkpoint/fixtures.h"
#include "kernels/ggml_blocks.h"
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

// A file with one matrix of a ggml type, at an odd offset.
class GgmlFile {
 public:
  static constexpr int kRows = 20;
  static constexpr int kCols = 1024;

  explicit GgmlFile(WeightFormat format) : values_(kRows * kCols) {
    const GgmlCase& tested = ggml_case(format);
    const std::vector<std::byte> bytes = random_ggml_values(tested, kRows * kCols);
    decode_stored_row(format, bytes.data(), kRows * kCols, values_.data());
    write_file(temp_.path() / "weights",
               "x" + std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
    const File& file = file_.emplace(File::open(temp_.path() / "weights"));
    stored = {{"w", &file, 1, bytes.size() / kRows, bytes.size() / kRows}, format, kRows, kCols};
  }

  // Packs the columns from `first_col` on, as a rank packs its own of wo_b.
  void expect_to_pack(Matrix packed, int first_col) const {
    Arena arena;
    packed.cols -= first_col;
    packed.data = arena.take<std::byte>(packed.bytes());
    Packer packer;
    packer.add(stored, packed, first_col);
    ThreadPool pool(1);
    packer.run({kernels_for(Isa::kAuto), pool});
    const int span = block_cols(packed.format);
    for (int row = 0; row < kRows; ++row) {
      const float* expected = &values_[row * kCols + first_col];
      const float half_step =
          packed.format == WeightFormat::kInt8 ? largest_magnitude(expected, packed.cols) / 253 : 0;
      for (int col = 0; col < packed.cols; col += 7) {
        const int within = col % packed.k_slice_cols;
        const std::byte* data = packed.panel_data(col / packed.k_slice_cols, row / kLanes) +
                                within / span * block_bytes(packed.format);
        const float got = visit_format(packed.format, [&](auto block) {
          return block.decode(data, row % kLanes, within % span);
        });
        ASSERT_NEAR(got, expected[col], half_step) << row << ", " << col;
      }
    }
  }

  StoredMatrix stored;

 private:
  TempDir temp_;
  std::optional<File> file_;
  std::vector<float> values_;
};

TEST(Packer, KeepsAGgmlFormatUnlessItsBlocksWouldBeCut) {
  using enum WeightFormat;
  struct Case {
    WeightFormat stored;
    int k_slice_cols;
    WeightFormat in_int8;
    WeightFormat in_f32;
  };
  for (const Case& wanted : {Case{kQ6K, 256, kQ6K, kQ6K},
                             {kIq2Xxs, 512, kIq2Xxs, kIq2Xxs},
                             {kQ4K, 128, kInt8, kF32},
                             {kIq1M, 64, kInt8, kF32},
                             {kIq4Nl, 64, kIq4Nl, kIq4Nl},
                             {kMxfp4, 32, kFp4, kFp4},
                             {kQ8_0, 64, kInt8, kQ8_0},
                             {kF16, 512, kInt8, kF16}}) {
    SCOPED_TRACE(format_name(wanted.stored));
    const GgmlFile file(wanted.stored);
    for (const Precision precision : {Precision::kInt8, Precision::kF32}) {
      const Matrix shape = packed_shape(file.stored, precision, wanted.k_slice_cols);
      EXPECT_EQ(shape.format, precision == Precision::kInt8 ? wanted.in_int8 : wanted.in_f32);
      file.expect_to_pack(shape, wanted.k_slice_cols);
    }
  }
}

TEST(Packer, AMatrixThatStaysFloatNeverTakesRoundedInputs) {
  for (const WeightFormat format :
       {WeightFormat::kQ2K, WeightFormat::kMxfp4, WeightFormat::kQ8_0}) {
    const GgmlFile file(format);
    const Matrix shape = float_shape(file.stored, 512);
    EXPECT_FALSE(has_integer_product(shape.format));
    file.expect_to_pack(shape, 0);
  }
}

}  // namespace
}  // namespace lockstep::testing
