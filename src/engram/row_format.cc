#include "engram/row_format.h"

#include <array>
#include <bit>
#include <limits>

#include "base/error.h"
#include "formats/stored_row.h"

namespace lockstep {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52);
}

constexpr std::array<double, 256> kE4m3Values = [] {
  std::array<double, 256> values{};
  for (int code = 0; code < 127; ++code) {
    values[code] =
        code < 8 ? code * power_of_two(-9) : (8 + code % 8) * power_of_two(code / 8 - 10);
    values[code + 128] = -values[code];
  }
  values[127] = values[255] = kNan;
  return values;
}();

}  // namespace

void check_row_format(const StoredMatrix& table) {
  const int stored_cols = stored_block_cols(table.format);
  if (!table.scales && stored_cols > 0) {
    if (table.cols % stored_cols == 0) return;
    fail(
        "the Engram table {} has rows of {} values, which are not whole blocks of {}. Use another "
        "file.",
        table.values.name, table.cols, format_name(table.format));
  }
  const bool scaled_by_row = table.scales && table.scales->format == ScaleFormat::kE8m0 &&
                             table.scales->tile.rows == 1 && table.scales->tile.cols == kGroupCols;
  if (table.format != WeightFormat::kFp8 || !scaled_by_row || table.cols % kGroupCols != 0) {
    fail(
        "the Engram table {} is not E4M3 with an E8M0 scale for each {} columns of a row. Use the "
        "model's official files.",
        table.values.name, kGroupCols);
  }
}

// In doubles, because the lowest scale, which fills a sparse file, is a subnormal float and slow.
void decode_row(const StoredMatrix& table, const std::byte* values, const std::byte* scales,
                float* out) {
  if (!table.scales) return decode_stored_row(table.format, values, table.cols, out);
  for (int first = 0; first < table.cols; first += kGroupCols) {
    const int code = std::to_integer<int>(scales[first / kGroupCols]);
    const double scale = code == 255 ? kNan : power_of_two(code - 127);
    for (int col = first; col < first + kGroupCols; ++col) {
      out[col] = static_cast<float>(kE4m3Values[std::to_integer<int>(values[col])] * scale);
    }
  }
}

}  // namespace lockstep
