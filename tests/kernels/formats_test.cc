#include "kernels/plain_matrix.h"

namespace lockstep::testing {
namespace {

float scalar_weight(const Matrix& matrix, int row, int col) {
  const int cols = block_cols(matrix.format);
  const std::byte* data =
      matrix.panel_data(0, row / kLanes) + col / cols * block_bytes(matrix.format);
  return visit_format(matrix.format,
                      [&](auto block) { return block.decode(data, row % kLanes, col % cols); });
}

TEST(Formats, EverySmallFloatDecodesToItsDefinition) {
  for (int code = 0; code < 256; ++code) {
    EXPECT_EQ(decode_e2m1(code), e2m1_value(code & 15));
    EXPECT_EQ(encode_e2m1(static_cast<float>(e2m1_value(code & 15))), code & 15);
    if ((code & 0x7F) == 0x7F) continue;
    EXPECT_EQ(decode_e4m3(code), e4m3_value(code));
    EXPECT_EQ(encode_e4m3(static_cast<float>(e4m3_value(code))), code);
  }
  for (int code = 1; code < 255; ++code) EXPECT_EQ(decode_e8m0(code), e8m0_value(code));
}

TEST(Formats, E4m3RoundsToTheNearestAndTiesToEven) {
  for (int code = 0; code < 0x7E; ++code) {
    const auto tie = static_cast<float>((e4m3_value(code) + e4m3_value(code + 1)) / 2);
    EXPECT_EQ(encode_e4m3(std::nextafter(tie, 0.0F)), code);
    EXPECT_EQ(encode_e4m3(tie), code + code % 2);
    EXPECT_EQ(encode_e4m3(std::nextafter(tie, kInfinite)), code + 1);
  }
}

TEST(Formats, ScalarDecodersGiveThePlainWeights) {
  Draws draws(1);
  for (const WeightFormat format : kWeightFormats) {
    const PlainMatrix plain = random_matrix(format, 21, 288, draws, 40);
    std::vector<std::byte> bytes = plain.packed(plain.cols);
    const Matrix matrix = plain.shape(plain.cols, bytes.data());
    for (int row = 0; row < plain.rows; ++row) {
      for (int col = 0; col < plain.cols; ++col) {
        ASSERT_EQ(scalar_weight(matrix, row, col), plain.value(row, col))
            << format_name(format) << " at " << row << ", " << col;
      }
    }
  }
}

TEST(Formats, ScalarRowsAreRoundedByTheDefinitionAndAsTheKernelsDo) {
  Draws draws(2);
  for (const RowFormat format : {RowFormat::kFp8Bf16, RowFormat::kFp8F32, RowFormat::kF32,
                                 RowFormat::kFp8Blocks, RowFormat::kFp4Blocks}) {
    for (const int dims : {128, 192, 512}) {
      // The first is below the floor of the scale.
      FloatRow x = draws.row(dims, dims == 128 ? 1e-6F : 3e4F);
      for (float& value : x) value = std::ldexp(value, -draws.between(0, 20));
      FloatRow expected = x;
      const int fp8_dims = dims - kRotaryCols;
      if (format == RowFormat::kFp8Bf16 || format == RowFormat::kFp8F32)
        round_to_e4m3(std::span(expected).first(fp8_dims), 64);
      if (format == RowFormat::kFp8Blocks) round_to_e4m3(expected, 32);
      if (format == RowFormat::kFp4Blocks) round_to_scaled_e2m1(expected);
      for (int dim = fp8_dims; format == RowFormat::kFp8Bf16 && dim < dims; ++dim)
        expected[dim] = nearest_bf16(x[dim]);

      Guarded<std::byte> encoded(row_bytes(format, dims));
      FloatRow decoded(dims);
      visit_format(format, [&](auto row) {
        row.encode(x.data(), dims, encoded.data());
        for (int dim = 0; dim < dims; ++dim) decoded[dim] = row.decode(encoded.data(), dims, dim);
      });
      EXPECT_TRUE(equal_bytes(decoded, expected));
      EXPECT_TRUE(equal_bytes(encoded.checked(),
                              on_every_isa<std::byte>(row_bytes(format, dims),
                                                      [&](const Kernels& kernels, std::byte* out) {
                                                        kernels.encode_row(x.data(), dims, format,
                                                                           out);
                                                      })));
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
