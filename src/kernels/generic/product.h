#pragma once

// The loops around a product's tiles. A block of weights stays in the first-level cache while every
// token passes over it, and the next block arrives meanwhile.

#include "kernels/generic/product_tiles.h"

namespace lockstep::LOCKSTEP_ISA {

inline constexpr int kRowsPerPass = 48;

template <typename Product, int P, int... T>
constexpr auto tiles_by_rows(std::integer_sequence<int, T...> /*rows*/) {
  return std::array{&Product::template run<P, T + 1>...};
}

template <typename Product, int P>
void multiply_pass(const PanelRange& weights, int panel,
                   const typename Product::Input* const* inputs, float* const* outputs, int rows) {
  constexpr int kRows = Product::kShape.rows;
  static constexpr auto kTiles =
      tiles_by_rows<Product, P>(std::make_integer_sequence<int, kRows>());
  constexpr size_t kBlockBytes = block_bytes(Product::kFormat);

  Floats totals[kRowsPerPass * P];
  for (int i = 0; i < rows * P; ++i) totals[i] = zeros();
  const int tiles = ceil_div(rows, kRows);
  const int fewest = rows / tiles;
  const int longer = rows % tiles;
  Tile<typename Product::Input> tile{};
  tile.panel_stride = weights.panel_stride;
  tile.ahead_step = ceil_div(kLineBytes, tiles);
  for (; tile.block * kBlockCols < weights.cols; ++tile.block) {
    tile.weights = weights.data + panel * weights.panel_stride + tile.block * kBlockBytes;
    tile.cols = std::min(kBlockCols, weights.cols - tile.block * kBlockCols);
    // After a panel's last block comes the first block of the panel P further on.
    const bool last = (tile.block + 1) * kBlockCols >= weights.cols;
    tile.ahead = last ? P * weights.panel_stride - tile.block * kBlockBytes : kBlockBytes;
    for (int index = 0, row = 0; index < tiles; ++index) {
      const int count = fewest + (index < longer ? 1 : 0);
      tile.inputs = inputs + row;
      tile.totals = totals + row * P;
      kTiles[count - 1](tile);
      tile.ahead += block_lines(Product::kFormat) * tile.ahead_step;
      row += count;
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int p = 0; p < P; ++p) store(outputs[row] + (panel + p) * kLanes, totals[row * P + p]);
  }
}

template <typename Product>
void multiply(const PanelRange& weights, const typename Product::Input* const* inputs,
              float* const* outputs, int rows) {
  constexpr int kPanels = Product::kShape.panels;
  for (int panel = 0; panel < weights.panels;) {
    const bool wide = panel + kPanels <= weights.panels;
    const auto pass = wide ? multiply_pass<Product, kPanels> : multiply_pass<Product, 1>;
    for (int row = 0; row < rows; row += kRowsPerPass) {
      pass(weights, panel, inputs + row, outputs + row, std::min(kRowsPerPass, rows - row));
    }
    panel += wide ? kPanels : 1;
  }
}

inline void multiply_quantized(const PanelRange& weights, const QuantizedBlock* const* inputs,
                               float* const* outputs, int rows) {
  const bool fp4 = weights.format == WeightFormat::kFp4;
  (fp4 ? multiply<Fp4Product> : multiply<Int8Product>)(weights, inputs, outputs, rows);
}

inline void multiply_float(const PanelRange& weights, const float* const* inputs,
                           float* const* outputs, int rows) {
  using enum WeightFormat;
  switch (weights.format) {
    case kFp4:
      return multiply<FloatProduct<kFp4>>(weights, inputs, outputs, rows);
    case kFp8:
      return multiply<FloatProduct<kFp8>>(weights, inputs, outputs, rows);
    case kBf16:
      return multiply<FloatProduct<kBf16>>(weights, inputs, outputs, rows);
    default:
      return multiply<FloatProduct<kF32>>(weights, inputs, outputs, rows);
  }
}

}  // namespace lockstep::LOCKSTEP_ISA
