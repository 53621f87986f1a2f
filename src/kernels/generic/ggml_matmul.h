#pragma once

// The products of ggml's block formats. Only the unpacking and a lone token's loop are compiled for
// each format.

#include "kernels/generic/block_sweep.h"
#include "kernels/generic/unpacked_block.h"

namespace lockstep::LOCKSTEP_ISA {

// Unpacking is repeated for each pass, so these are longer than the other formats'.
inline constexpr int kUnpackedRowsPerPass = 72;
// Memory is read sooner in several streams.
inline constexpr int kLoneTokenStreams = 4;

// Codes of eight bits leave no room to add two steps' products in 16 bits.
template <WeightFormat kFormat>
inline constexpr int kStepsAtOnce = Unpacker<kFormat>::kBias == 128 ? 1 : kCodeSteps;

// Follows the blocks of some panels that are multiplied side by side.
class PanelWalk {
 public:
  PanelWalk(const PanelRange& weights, int first_panel, int panels)
      : data_(weights.data + first_panel * weights.panel_stride),
        stride_(weights.panel_stride),
        bytes_(block_bytes(weights.format)),
        halved_(block_cols(weights.format) > kBlockCols ? 1 : 0),
        last_((ceil_div(weights.cols, kBlockCols) - 1) >> halved_),
        last_ahead_(panels * stride_ - last_ * bytes_) {}

  // `block` counts 128 columns. After a panel's last block comes the first of a later panel.
  LOCKSTEP_INLINE PackedPlace at(int panel, int block) const {
    const int packed = block >> halved_;
    return {data_ + panel * stride_ + packed * bytes_, (block & halved_) * kBlockGroups,
            packed == last_ ? last_ahead_ : bytes_};
  }

 private:
  const std::byte* data_;
  size_t stride_;
  size_t bytes_;
  int halved_;
  int last_;
  size_t last_ahead_;
};

// What 128 columns add to a total before the token's scale, straight from the packed block.
template <WeightFormat kFormat>
LOCKSTEP_INLINE Floats lone_token_term(PackedPlace place, const QuantizedBlock& x) {
  using Block = WeightBlock<kFormat>;
  constexpr int kSteps = kStepsAtOnce<kFormat>;
  constexpr int kScales = kGroupCols / Block::kScaleCols;
  Floats term = zeros();
  Words sums = splat_word(0);
  [[maybe_unused]] Words offsets = splat_word(0);
  LOCKSTEP_NO_UNROLL for (int group = 0; group < kBlockGroups; ++group) {
    prefetch_group<Block>(place, place.first_group + group);
    const PackedGroup at = group_of<Block>(place.block, place.first_group + group);
    const Unpacker<kFormat> unpacker{at};
    LOCKSTEP_UNROLL for (int half = 0; half < kScales; ++half) {
      Words part = start_codes(x, group * kGroupCols + half * kLanes, Block::kScaleCols,
                               Unpacker<kFormat>::kBias);
      LOCKSTEP_UNROLL for (int done = 0; done < kGroupSteps / kScales; done += kSteps) {
        const int step = half * kGroupSteps / kScales + done;
        Words codes[kSteps];
        LOCKSTEP_UNROLL for (int i = 0; i < kSteps; ++i) codes[i] = unpacker.codes(step + i);
        part = dot_codes(part, codes, x.values + group * kGroupCols + 4 * step);
      }
      if constexpr (Block::kStoredCols == kGroupCols) {
        term = fma(to_floats(part), steps_of<kFormat>(at), term);
      } else {
        sums = sums + part * unpacker.scale(half);
      }
    }
    if constexpr (Block::kHasOffsets)
      offsets = dot_halves(offsets, unpacker.offsets(), x.sums + 2 * group);
  }
  if constexpr (Block::kStoredCols > kGroupCols)
    term = to_floats(sums) * steps_of<kFormat>({place.block, 0});
  if constexpr (Block::kHasOffsets)
    term = fma(to_floats(offsets), negated_offset_steps<kFormat>({place.block, 0}), term);
  return term;
}

template <WeightFormat kFormat>
void multiply_lone_token(const PanelRange& weights, const QuantizedBlock* x, float* out) {
  for (int first = 0; first < weights.panels; first += kLoneTokenStreams) {
    const int panels = std::min(kLoneTokenStreams, weights.panels - first);
    const PanelWalk walk(weights, first, panels);
    Floats totals[kLoneTokenStreams];
    for (Floats& total : totals) total = zeros();
    for (int block = 0; block * kBlockCols < weights.cols; ++block) {
      LOCKSTEP_NO_UNROLL for (int p = 0; p < panels; ++p) {
        totals[p] = fma(lone_token_term<kFormat>(walk.at(p, block), x[block]),
                        splat(x[block].scale), totals[p]);
      }
    }
    for (int p = 0; p < panels; ++p) store(out + (first + p) * kLanes, totals[p]);
  }
}

using Unpack = void (*)(PackedPlace, UnpackedBlock&);

// Kernel is an UnpackedMatmul, or FloatMatmul<kF32>.
template <typename Kernel, int P>
void multiply_unpacked_pass(const PanelRange& weights, Unpack unpack, int panel,
                            const typename Kernel::Input* const* inputs, float* const* outputs,
                            int rows) {
  Floats totals[kUnpackedRowsPerPass * P];
  for (int i = 0; i < rows * P; ++i) totals[i] = zeros();
  const PanelWalk walk(weights, panel, P);
  const BlockSweep<Kernel, P> sweep(rows);
  UnpackedBlock blocks[P];
  Tile<typename Kernel::Input> tile{};
  tile.inputs = inputs;
  tile.totals = totals;
  for (; tile.block * kBlockCols < weights.cols; ++tile.block) {
    for (int p = 0; p < P; ++p) unpack(walk.at(p, tile.block), blocks[p]);
    if constexpr (std::is_same_v<typename Kernel::Input, float>) {
      static_assert(P == 1);
      alignas(kLineBytes) std::byte decoded[block_bytes(WeightFormat::kF32)];
      decode_unpacked(blocks[0], decoded);
      tile.weights = decoded;
      tile.cols = std::min(kBlockCols, weights.cols - tile.block * kBlockCols);
      sweep.run(tile);
    } else {
      tile.weights = reinterpret_cast<const std::byte*>(blocks);
      sweep.run(tile);
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int p = 0; p < P; ++p) store(outputs[row] + (panel + p) * kLanes, totals[row * P + p]);
  }
}

template <typename Kernel, int kPanels>
void multiply_unpacked(const PanelRange& weights, Unpack unpack,
                       const typename Kernel::Input* const* inputs, float* const* outputs,
                       int rows) {
  static_assert(kUnpackedRowsPerPass % Kernel::kShape.rows == 0);
  if (rows == 0) return;
  const int step =
      round_up(ceil_div(rows, ceil_div(rows, kUnpackedRowsPerPass)), Kernel::kShape.rows);
  for (int panel = 0; panel < weights.panels;) {
    const bool wide = panel + kPanels <= weights.panels;
    const auto pass =
        wide ? multiply_unpacked_pass<Kernel, kPanels> : multiply_unpacked_pass<Kernel, 1>;
    for (int row = 0; row < rows; row += step) {
      pass(weights, unpack, panel, inputs + row, outputs + row, std::min(step, rows - row));
    }
    panel += wide ? kPanels : 1;
  }
}

template <WeightFormat kFormat>
void multiply_ggml_quantized(const PanelRange& weights, const QuantizedBlock* const* inputs,
                             float* const* outputs, int rows) {
  if constexpr (kIsa != Isa::kPortable) {
    if (rows == 1) return multiply_lone_token<kFormat>(weights, inputs[0], outputs[0]);
  }
  multiply_unpacked<UnpackedMatmul<kStepsAtOnce<kFormat>>, kInt8Tile.panels>(
      weights, unpack_block<kFormat>, inputs, outputs, rows);
}

template <WeightFormat kFormat>
void multiply_ggml_float(const PanelRange& weights, const float* const* inputs,
                         float* const* outputs, int rows) {
  multiply_unpacked<FloatMatmul<WeightFormat::kF32>, 1>(weights, unpack_block<kFormat>, inputs,
                                                        outputs, rows);
}

}  // namespace lockstep::LOCKSTEP_ISA
