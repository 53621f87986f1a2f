#include "kernels/plain_matrix.h"

namespace lockstep::testing {
namespace {

// One panel as a checkpoint stores it, with a gap after each row.
class CheckpointPanel {
 public:
  explicit CheckpointPanel(const PlainMatrix& matrix)
      : matrix_(matrix),
        stride_(matrix.cols * matrix.bits() / 8 + 3),
        values_(stride_ * matrix.rows) {
    for (int row = 0; row < matrix.rows; ++row) {
      for (int col = 0; col < matrix.cols; ++col) {
        for (int bit = 0; bit < matrix.bits(); bit += 4) {
          const uint32_t nibble = matrix.codes[row * matrix.cols + col] >> bit & 15;
          const int place = col * matrix.bits() + bit;
          values_[row * stride_ + place / 8] |= static_cast<std::byte>(nibble << place % 8);
        }
      }
    }
    for (const float scale : matrix.scales) exponents_.push_back(std::bit_cast<int>(scale) >> 23);
  }

  StoredPanel source() const {
    return {.format = matrix_.format,
            .values = values_.data(),
            .row_stride = stride_,
            .rows = matrix_.rows,
            .cols = matrix_.cols,
            .fp8_scales = matrix_.scales.data(),
            .fp4_scales = exponents_.data(),
            .fp4_scale_stride = static_cast<size_t>(matrix_.groups())};
  }

  std::vector<std::byte> pack(WeightFormat format, bool accepted = true) const {
    const size_t bytes = ceil_div(matrix_.cols, kBlockCols) * block_bytes(format);
    return on_every_isa<std::byte>(bytes, [&](const Kernels& kernels, std::byte* out) {
      EXPECT_EQ(kernels.pack_panel(source(), format, out), accepted);
    });
  }

 private:
  const PlainMatrix& matrix_;
  size_t stride_;
  std::vector<std::byte> values_;
  std::vector<uint8_t> exponents_;
};

TEST(Pack, LaysOutEveryFormatWithRaggedRowsAndColumns) {
  Draws draws(1);
  for (const WeightFormat format : std::span(kWeightFormats).subspan(1)) {
    for (const int rows : {1, 7, 15, 16}) {
      for (const int cols : {32, 96, 128, 160, 384}) {
        const PlainMatrix matrix = random_matrix(format, rows, cols, draws, 100);
        EXPECT_TRUE(equal_bytes(CheckpointPanel(matrix).pack(format), matrix.packed(cols)))
            << static_cast<int>(format) << ": " << rows << " x " << cols;
      }
    }
  }
}

// One panel by a format's scalar packer: pack_row(row, first column, words).
template <typename PackRow>
std::vector<std::byte> pack_by_rows(WeightFormat format, const PlainMatrix& matrix,
                                    PackRow pack_row) {
  const int blocks = ceil_div(matrix.cols, kBlockCols);
  std::vector<std::byte> panel(blocks * block_bytes(format));
  for (int block = 0; block < blocks; ++block) {
    for (int row = 0; row < matrix.rows; ++row) {
      std::vector<uint32_t> words(block_lines(format), ~0U);
      pack_row(row, block * kBlockCols, words.data());
      for (size_t line = 0; line < words.size(); ++line)
        std::memcpy(&panel[block * block_bytes(format) + line * kLineBytes + row * 4], &words[line],
                    4);
    }
  }
  return panel;
}

// The kernels have vector forms of these two, and call the other formats' own.
TEST(Pack, TheScalarFp4PackerGivesThePlainLayout) {
  Draws draws(3);
  const PlainMatrix matrix = random_matrix(WeightFormat::kFp4, 13, 288, draws);
  const CheckpointPanel stored(matrix);
  const auto pack_row = [&](int row, int first, uint32_t* words) {
    WeightBlock<WeightFormat::kFp4>::pack_row(stored.source(), row, first, words);
  };
  EXPECT_TRUE(
      equal_bytes(pack_by_rows(matrix.format, matrix, pack_row), matrix.packed(matrix.cols)));
}

TEST(Pack, TheScalarInt8PackerRecodesAsTheKernelsDo) {
  Draws draws(4);
  PlainMatrix matrix = random_matrix(WeightFormat::kFp8, 13, 288, draws);
  std::fill_n(matrix.codes.begin(), matrix.cols, 0);
  const auto pack_row = [&](int row, int first, uint32_t* words) {
    float values[kBlockCols] = {};
    for (int col = first; col < std::min(first + kBlockCols, matrix.cols); ++col)
      values[col - first] = static_cast<float>(matrix.value(row, col));
    WeightBlock<WeightFormat::kInt8>::pack_row(values, words);
  };
  EXPECT_TRUE(equal_bytes(pack_by_rows(WeightFormat::kInt8, matrix, pack_row),
                          CheckpointPanel(matrix).pack(WeightFormat::kInt8)));
}

void expect_the_nearest_int8(WeightFormat stored) {
  Draws draws(2);
  for (const int cols : {32, 128, 288}) {
    PlainMatrix matrix = random_matrix(stored, 13, cols, draws);
    std::fill_n(matrix.codes.begin(), cols, 0);
    const std::vector<std::byte> packed = CheckpointPanel(matrix).pack(WeightFormat::kInt8);
    for (int row = 0; row < kLanes; ++row) {
      for (int first = 0; first < cols; first += kBlockCols) {
        const auto weight = [&](int col) {
          return row < matrix.rows && first + col < cols ? matrix.value(row, first + col) : 0;
        };
        const std::byte* words =
            &packed[first / kBlockCols * block_bytes(WeightFormat::kInt8) + row * 4];
        float step = 0;
        std::memcpy(&step, words + 32 * kLineBytes, sizeof step);
        double largest = 0;
        for (int col = 0; col < kBlockCols; ++col) {
          const int code = static_cast<int>(words[col / 4 * kLineBytes + col % 4]) - 128;
          ASSERT_NEAR(code * double{step}, weight(col), step * (0.5 + 3 * 127 * kRounding));
          largest = std::max(largest, std::abs(weight(col)));
        }
        EXPECT_NEAR(127.0 * step, largest, largest * kRounding + 0x1p-99);
      }
    }
  }
}

TEST(Pack, RecodesFp8ToTheNearestInt8) { expect_the_nearest_int8(WeightFormat::kFp8); }
TEST(Pack, RecodesBf16ToTheNearestInt8) { expect_the_nearest_int8(WeightFormat::kBf16); }
TEST(Pack, RecodesF32ToTheNearestInt8) { expect_the_nearest_int8(WeightFormat::kF32); }

TEST(Pack, RefusesFloatsThatAreNotFinite) {
  for (const WeightFormat format : {WeightFormat::kBf16, WeightFormat::kF32}) {
    for (const uint32_t bits : {0x7F7F0000U, 0x7F800000U, 0xFF800000U, 0xFFC10000U}) {
      PlainMatrix matrix(format, 3, 160);
      matrix.codes.back() = format == WeightFormat::kBf16 ? bits >> 16 : bits;
      CheckpointPanel(matrix).pack(format, std::isfinite(std::bit_cast<float>(bits)));
    }
  }
}

TEST(Pack, RefusesBothFp8NansAnywhere) {
  for (const uint32_t nan : {0x7F, 0xFF}) {
    for (const int place : {0, 15, 16, 159, 160, 3 * 160 - 1}) {
      PlainMatrix matrix(WeightFormat::kFp8, 3, 160);
      matrix.codes[place] = nan;
      CheckpointPanel(matrix).pack(WeightFormat::kFp8, false);
      CheckpointPanel(matrix).pack(WeightFormat::kInt8, false);
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
