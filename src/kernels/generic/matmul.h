#pragma once

// The loops around a product's tiles. A block of weights stays in the first-level cache while every
// token passes over it, and the next block arrives meanwhile.

#include "kernels/generic/decoded_fp4.h"
#include "kernels/generic/ggml_matmul.h"
#ifdef LOCKSTEP_WIDEN_FP4_FROM
#include "kernels/generic/widen.h"
#endif

namespace lockstep::LOCKSTEP_ISA {

inline constexpr int kRowsPerPass = 48;

// A product whose tiles have another shape.
template <typename Kernel, int kPanels, int kRows>
struct Reshaped : Kernel {
  static constexpr TileShape kShape = {kPanels, kRows};
};

LOCKSTEP_INLINE void prefetch_fp4_block(const std::byte* block, size_t ahead) {
  for (size_t offset = 0; offset < block_bytes(WeightFormat::kFp4); offset += kLineBytes) {
    prefetch(block, ahead + offset);
  }
}

// Sweeps an FP4 block in another form, if that is sooner and gives the same bits.
template <int P>
bool sweep_unpacked([[maybe_unused]] Tile<QuantizedBlock> tile, [[maybe_unused]] int rows) {
#if defined(LOCKSTEP_WIDEN_FP4_FROM)
  if (rows < LOCKSTEP_WIDEN_FP4_FROM) return false;
  constexpr size_t kWideBytes = block_bytes(WeightFormat::kInt8);
  alignas(kLineBytes) std::byte widened[P * kWideBytes];
  for (int p = 0; p < P; ++p) {
    const std::byte* block = tile.weights + p * tile.panel_stride;
    prefetch_fp4_block(block, tile.ahead);
    if (!widen_fp4_block(block, widened + p * kWideBytes)) return false;
  }
  tile.weights = widened;
  tile.panel_stride = kWideBytes;
  tile.ahead = 0;
  BlockSweep<Int8Matmul, P>(rows).run(tile);
  return true;
#elif defined(LOCKSTEP_DECODE_FP4_FROM)
  if (rows < LOCKSTEP_DECODE_FP4_FROM) return false;
  prefetch_fp4_block(tile.weights, tile.ahead);
  const DecodedFp4Block decoded(tile.weights);
  tile.weights = reinterpret_cast<const std::byte*>(&decoded);
  BlockSweep<DecodedFp4Matmul<kDecodedFp4Tokens>, P>(rows).run(tile);
  return true;
#else
  return false;
#endif
}

template <typename Kernel, int P>
void multiply_pass(const PanelRange& weights, int panel,
                   const typename Kernel::Input* const* inputs, float* const* outputs, int rows) {
  constexpr size_t kBlockBytes = block_bytes(Kernel::kFormat);
  Floats totals[kRowsPerPass * P];
  for (int i = 0; i < rows * P; ++i) totals[i] = zeros();
  const BlockSweep<Kernel, P> sweep(rows);
  Tile<typename Kernel::Input> tile{};
  tile.panel_stride = weights.panel_stride;
  tile.inputs = inputs;
  tile.totals = totals;
  for (; tile.block * kBlockCols < weights.cols; ++tile.block) {
    tile.weights = weights.data + panel * weights.panel_stride + tile.block * kBlockBytes;
    tile.cols = std::min(kBlockCols, weights.cols - tile.block * kBlockCols);
    // After a panel's last block comes the first block of the panel P further on.
    const bool last = (tile.block + 1) * kBlockCols >= weights.cols;
    tile.ahead = last ? P * weights.panel_stride - tile.block * kBlockBytes : kBlockBytes;
    if constexpr (std::is_same_v<Kernel, Fp4Matmul>) {
      if (sweep_unpacked<P>(tile, rows)) continue;
    }
    sweep.run(tile);
  }
  for (int row = 0; row < rows; ++row) {
    for (int p = 0; p < P; ++p) store(outputs[row] + (panel + p) * kLanes, totals[row * P + p]);
  }
}

template <typename Kernel>
void multiply(const PanelRange& weights, const typename Kernel::Input* const* inputs,
              float* const* outputs, int rows) {
  constexpr int kPanels = Kernel::kShape.panels;
  static_assert(kRowsPerPass % Kernel::kShape.rows == 0);
  if (rows == 0) return;
  const int step = round_up(ceil_div(rows, ceil_div(rows, kRowsPerPass)), Kernel::kShape.rows);
  for (int panel = 0; panel < weights.panels;) {
    const bool wide = panel + kPanels <= weights.panels;
    const auto pass = wide ? multiply_pass<Kernel, kPanels> : multiply_pass<Kernel, 1>;
    for (int row = 0; row < rows; row += step) {
      pass(weights, panel, inputs + row, outputs + row, std::min(step, rows - row));
    }
    panel += wide ? kPanels : 1;
  }
}

// One or two tokens leave registers for more panels, and memory is read sooner in several streams.
template <typename Kernel>
void multiply_integers(const PanelRange& weights, const QuantizedBlock* const* inputs,
                       float* const* outputs, int rows) {
  if constexpr (kLoneTokenPanels > Kernel::kShape.panels) {
    if (rows == 1)
      return multiply<Reshaped<Kernel, kLoneTokenPanels, 1>>(weights, inputs, outputs, rows);
  }
  if constexpr (kLoneTokenPanels / 2 > Kernel::kShape.panels) {
    if (rows == 2)
      return multiply<Reshaped<Kernel, kLoneTokenPanels / 2, 2>>(weights, inputs, outputs, rows);
  }
  multiply<Kernel>(weights, inputs, outputs, rows);
}

// Null for a format without such a product.
struct QuantizedProduct {
  template <WeightFormat kFormat>
  constexpr decltype(Kernels::multiply_quantized) operator()(WeightBlock<kFormat> /*block*/) const {
    if constexpr (kFormat == WeightFormat::kInt8) {
      return multiply_integers<Int8Matmul>;
    } else if constexpr (kFormat == WeightFormat::kFp4) {
      return multiply_integers<Fp4Matmul>;
    } else if constexpr (is_ggml_block(kFormat) && has_integer_product(kFormat)) {
      return multiply_ggml_quantized<kFormat>;
    } else {
      return nullptr;
    }
  }
};

struct FloatProduct {
  template <WeightFormat kFormat>
  constexpr decltype(Kernels::multiply_float) operator()(WeightBlock<kFormat> /*block*/) const {
    if constexpr (is_ggml_block(kFormat)) {
      return multiply_ggml_float<kFormat>;
    } else if constexpr (kFormat == WeightFormat::kInt8 || kFormat == WeightFormat::kMxfp4) {
      return nullptr;
    } else {
      return multiply<FloatMatmul<kFormat>>;
    }
  }
};

inline void multiply_quantized(const PanelRange& weights, const QuantizedBlock* const* inputs,
                               float* const* outputs, int rows) {
  const auto product = visit_format(weights.format, QuantizedProduct{});
  if (product == nullptr) wrong_format();
  product(weights, inputs, outputs, rows);
}

inline void multiply_float(const PanelRange& weights, const float* const* inputs,
                           float* const* outputs, int rows) {
  const auto product = visit_format(weights.format, FloatProduct{});
  if (product == nullptr) wrong_format();
  product(weights, inputs, outputs, rows);
}

}  // namespace lockstep::LOCKSTEP_ISA
