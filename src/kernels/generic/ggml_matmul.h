#pragma once

// The products of ggml's block formats. Only the unpacking and a lone token's loop are compiled for
// each format.

#include "kernels/generic/block_sweep.h"
#include "kernels/generic/unpacked_tiles.h"

namespace lockstep::LOCKSTEP_ISA {

// Unpacking is repeated for each pass, so these are longer than the other formats'.
inline constexpr int kUnpackedRowsPerPass = 72;
// Memory is read sooner in several streams.
inline constexpr int kLoneTokenStreams = 4;

// Codes of eight bits leave no room to add two steps' products in 16 bits.
constexpr int steps_at_once(int bias) { return bias == 128 ? 1 : kCodeSteps; }

// Where a product stands in a panel.
struct PackedPlace {
  const std::byte* block;
  int first_group;  // 0 or 4
  size_t ahead;     // from the block to as many bytes as these 128 columns have, a block later
};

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
            (packed == last_ ? last_ahead_ : bytes_) + (block & halved_) * (bytes_ / 2)};
  }

  // For each four columns, rounded up.
  int step_bytes() const { return ceil_div(static_cast<int>(bytes_ >> halved_), kBlockCols / 4); }

 private:
  const std::byte* data_;
  size_t stride_;
  size_t bytes_;
  int halved_;
  int last_;
  size_t last_ahead_;
};

// One token's sums over 128 columns of a panel, straight from the packed block.
template <WeightFormat kFormat, typename Reader>
struct LoneTokenSums {
  using Block = WeightBlock<kFormat>;
  static constexpr int kSteps = steps_at_once(Unpacker<kFormat, Reader>::kBias);
  static constexpr int kScales = kGroupCols / Block::kScaleCols;
  static constexpr bool kFloatScales = Block::kStoredCols == kGroupCols;

  Words sums;  // floats, if the scales are
  Words offsets;

  LOCKSTEP_INLINE void add(PackedPlace place, int group, const QuantizedBlock& x,
                           const uint32_t* starts) {
    constexpr int kGroupBytes = Block::kBytes / (Block::kCols / kGroupCols);
    LOCKSTEP_UNROLL for (int offset = 0; offset < kGroupBytes; offset += kLineBytes) {
      prefetch(place.block, place.ahead + group * kGroupBytes + offset);
    }
    const PackedGroup at = group_of<Block>(place.block, (place.first_group & 4) | group);
    const Unpacker<kFormat, Reader> unpacker{at};
    LOCKSTEP_UNROLL for (int half = 0; half < kScales; ++half) {
      Words part = splat_word(unpacker.kBias == 0 ? 0 : starts[group * kScales + half]);
      LOCKSTEP_UNROLL for (int done = 0; done < kGroupSteps / kScales; done += kSteps) {
        const int step = half * kGroupSteps / kScales + done;
        Words codes[kSteps];
        LOCKSTEP_UNROLL for (int i = 0; i < kSteps; ++i) codes[i] = unpacker.codes(step + i);
        part = dot_lone_codes(part, codes, x.values + group * kGroupCols + 4 * step);
      }
      if constexpr (kFloatScales) {
        sums = as_words(fma(to_floats(part), steps_of<kFormat>(at), as_floats(sums)));
      } else {
        sums = sums + part * unpacker.scale(half);
      }
    }
    if constexpr (Block::kHasOffsets)
      offsets = dot_halves(offsets, unpacker.offsets(), x.sums + 2 * group);
  }

  // What they add to the total, before the token's scale.
  LOCKSTEP_INLINE Floats term(const std::byte* block) const {
    if constexpr (kFloatScales) return as_floats(sums);
    const Floats scaled = to_floats(sums) * steps_of<kFormat>({block, 0});
    if constexpr (!Block::kHasOffsets) return scaled;
    return fma(to_floats(offsets), negated_offset_steps<kFormat>({block, 0}), scaled);
  }
};

template <WeightFormat kFormat, typename Reader>
void multiply_lone_token(const PanelRange& weights, const QuantizedBlock* x, float* out) {
  for (int first = 0; first < weights.panels; first += kLoneTokenStreams) {
    const int panels = std::min(kLoneTokenStreams, weights.panels - first);
    const PanelWalk walk(weights, first, panels);
    Floats totals[kLoneTokenStreams];
    for (Floats& total : totals) total = zeros();
    for (int block = 0; block * kBlockCols < weights.cols; ++block) {
      uint32_t starts[kBlockCols / kLanes];
      start_codes<WeightBlock<kFormat>::kScaleCols>(x[block], Unpacker<kFormat, Reader>::kBias,
                                                    starts);
      LOCKSTEP_NO_UNROLL for (int p = 0; p < panels; ++p) {
        const PackedPlace place = walk.at(p, block);
        LoneTokenSums<kFormat, Reader> sums = {splat_word(0), splat_word(0)};
        // These do so little for a group that shifts by a variable would count.
        if constexpr (kFormat == WeightFormat::kQ2K || kFormat == WeightFormat::kQ3K) {
          LOCKSTEP_UNROLL for (int group = 0; group < kBlockGroups; ++group)
              sums.add(place, group, x[block], starts);
        } else {
          LOCKSTEP_NO_UNROLL for (int group = 0; group < kBlockGroups; ++group)
              sums.add(place, group, x[block], starts);
        }
        totals[p] = fma(sums.term(place.block), splat(x[block].scale), totals[p]);
      }
    }
    for (int p = 0; p < panels; ++p) store(out + (first + p) * kLanes, totals[p]);
  }
}

using Unpack = void (*)(const std::byte* block, int first_group, UnpackedBlock& out);

// Kernel is an UnpackedMatmul, or FloatMatmul<kF32>.
template <typename Kernel, int P>
void multiply_unpacked_pass(const PanelRange& weights, Unpack unpack, int panel,
                            const typename Kernel::Input* const* inputs, float* const* outputs,
                            int rows) {
  Floats totals[kUnpackedRowsPerPass * P];
  for (int i = 0; i < rows * P; ++i) totals[i] = zeros();
  const PanelWalk walk(weights, panel, P);
  const BlockSweep<Kernel, P> sweep(rows, walk.step_bytes());
  UnpackedBlock blocks[P];
  Tile<typename Kernel::Input> tile{};
  tile.panel_stride = weights.panel_stride;
  tile.inputs = inputs;
  tile.totals = totals;
  for (; tile.block * kBlockCols < weights.cols; ++tile.block) {
    const PackedPlace place = walk.at(0, tile.block);
    for (int p = 0; p < P; ++p)
      unpack(place.block + p * weights.panel_stride, place.first_group, blocks[p]);
    if constexpr (std::is_same_v<typename Kernel::Input, float>) {
      static_assert(P == 1);
      alignas(kLineBytes) std::byte decoded[block_bytes(WeightFormat::kF32)];
      decode_unpacked(blocks[0], decoded);
      tile.weights = decoded;
      tile.cols = std::min(kBlockCols, weights.cols - tile.block * kBlockCols);
      sweep.run(tile);
    } else {
      tile.weights = reinterpret_cast<const std::byte*>(blocks);
      tile.ahead = reinterpret_cast<uintptr_t>(place.block) + place.ahead -
                   reinterpret_cast<uintptr_t>(blocks);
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
    const int panels = panel + kPanels <= weights.panels ? kPanels : 1;  // NOLINT(*-branch-clone)
    auto pass = multiply_unpacked_pass<Kernel, 1>;
    if (panels == kPanels) pass = multiply_unpacked_pass<Kernel, kPanels>;
    for (int row = 0; row < rows; row += step) {
      pass(weights, unpack, panel, inputs + row, outputs + row, std::min(step, rows - row));
    }
    panel += panels;
  }
}

// Void for a format without a code book.
template <WeightFormat kFormat>
using ReaderOf = std::conditional_t<has_code_book(kFormat), BookReader, void>;

template <WeightFormat kFormat, typename Reader = ReaderOf<kFormat>>
void multiply_ggml_quantized(const PanelRange& weights, const QuantizedBlock* const* inputs,
                             float* const* outputs, int rows) {
#ifdef LOCKSTEP_FASTER_BOOK_READER
  if constexpr (std::is_same_v<Reader, BookReader>) {
    using Faster = LOCKSTEP_FASTER_BOOK_READER;
    if (Faster::can_run())
      return multiply_ggml_quantized<kFormat, Faster>(weights, inputs, outputs, rows);
  }
  constexpr bool kFastest = !std::is_same_v<Reader, BookReader>;
#else
  constexpr bool kFastest = kIsa != Isa::kPortable;
#endif
  // Compiling it for the slower ways is not worth the time.
  if constexpr (kFastest) {
    if (rows == 1) return multiply_lone_token<kFormat, Reader>(weights, inputs[0], outputs[0]);
  }
  constexpr CodeScheme kScheme = kSchemeOf<kFormat, Reader>;
  multiply_unpacked<
      UnpackedMatmul<kScheme.scale_cols, kScheme.float_scales, steps_at_once(kScheme.bias)>,
      kInt8Tile.panels>(weights, unpack_block<kFormat, Reader>, inputs, outputs, rows);
}

template <WeightFormat kFormat>
void multiply_ggml_float(const PanelRange& weights, const float* const* inputs,
                         float* const* outputs, int rows) {
  multiply_unpacked<FloatMatmul<WeightFormat::kF32>, 1>(
      weights, unpack_block<kFormat, ReaderOf<kFormat>>, inputs, outputs, rows);
}

}  // namespace lockstep::LOCKSTEP_ISA
