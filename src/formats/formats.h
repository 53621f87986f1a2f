#pragma once

// Every format, and the way from one that is known only at run time to its header.

#include "formats/bf16.h"
#include "formats/f16.h"
#include "formats/f32.h"
#include "formats/f32_row.h"
#include "formats/fp4.h"
#include "formats/fp4_block_row.h"
#include "formats/fp8.h"
#include "formats/fp8_block_row.h"
#include "formats/fp8_row.h"
#include "formats/ggml/iq1_m.h"
#include "formats/ggml/iq1_s.h"
#include "formats/ggml/iq2_s.h"
#include "formats/ggml/iq2_xs.h"
#include "formats/ggml/iq2_xxs.h"
#include "formats/ggml/iq3_s.h"
#include "formats/ggml/iq3_xxs.h"
#include "formats/ggml/iq4_nl.h"
#include "formats/ggml/iq4_xs.h"
#include "formats/ggml/mxfp4.h"
#include "formats/ggml/q2_k.h"
#include "formats/ggml/q3_k.h"
#include "formats/ggml/q4_0.h"
#include "formats/ggml/q4_k.h"
#include "formats/ggml/q5_k.h"
#include "formats/ggml/q6_k.h"
#include "formats/ggml/q8_0.h"
#include "formats/int8.h"
#include "formats/operands.h"

// Lets host code pass a lambda that the device cannot call.
#ifdef __CUDACC__
#define LOCKSTEP_ANY_VISITOR _Pragma("nv_exec_check_disable")
#else
#define LOCKSTEP_ANY_VISITOR
#endif

namespace lockstep {

// Calls `visit` with the format's WeightBlock.
LOCKSTEP_ANY_VISITOR
template <typename Visitor>
LOCKSTEP_HOST_DEVICE constexpr auto visit_format(WeightFormat format, Visitor visit) {
  switch (format) {
    case WeightFormat::kInt8:
      return visit(WeightBlock<WeightFormat::kInt8>{});
    case WeightFormat::kFp4:
      return visit(WeightBlock<WeightFormat::kFp4>{});
    case WeightFormat::kFp8:
      return visit(WeightBlock<WeightFormat::kFp8>{});
    case WeightFormat::kBf16:
      return visit(WeightBlock<WeightFormat::kBf16>{});
    case WeightFormat::kF32:
      return visit(WeightBlock<WeightFormat::kF32>{});
    case WeightFormat::kF16:
      return visit(WeightBlock<WeightFormat::kF16>{});
    case WeightFormat::kQ8_0:
      return visit(WeightBlock<WeightFormat::kQ8_0>{});
    case WeightFormat::kQ4_0:
      return visit(WeightBlock<WeightFormat::kQ4_0>{});
    case WeightFormat::kMxfp4:
      return visit(WeightBlock<WeightFormat::kMxfp4>{});
    case WeightFormat::kIq4Nl:
      return visit(WeightBlock<WeightFormat::kIq4Nl>{});
    case WeightFormat::kIq4Xs:
      return visit(WeightBlock<WeightFormat::kIq4Xs>{});
    case WeightFormat::kQ2K:
      return visit(WeightBlock<WeightFormat::kQ2K>{});
    case WeightFormat::kQ3K:
      return visit(WeightBlock<WeightFormat::kQ3K>{});
    case WeightFormat::kQ4K:
      return visit(WeightBlock<WeightFormat::kQ4K>{});
    case WeightFormat::kQ5K:
      return visit(WeightBlock<WeightFormat::kQ5K>{});
    case WeightFormat::kQ6K:
      return visit(WeightBlock<WeightFormat::kQ6K>{});
    case WeightFormat::kIq1S:
      return visit(WeightBlock<WeightFormat::kIq1S>{});
    case WeightFormat::kIq1M:
      return visit(WeightBlock<WeightFormat::kIq1M>{});
    case WeightFormat::kIq2Xxs:
      return visit(WeightBlock<WeightFormat::kIq2Xxs>{});
    case WeightFormat::kIq2Xs:
      return visit(WeightBlock<WeightFormat::kIq2Xs>{});
    case WeightFormat::kIq2S:
      return visit(WeightBlock<WeightFormat::kIq2S>{});
    case WeightFormat::kIq3Xxs:
      return visit(WeightBlock<WeightFormat::kIq3Xxs>{});
    case WeightFormat::kIq3S:
      return visit(WeightBlock<WeightFormat::kIq3S>{});
  }
  wrong_format();
}

// Calls `visit` with the format's CacheRow.
LOCKSTEP_ANY_VISITOR
template <typename Visitor>
LOCKSTEP_HOST_DEVICE constexpr auto visit_format(RowFormat format, Visitor visit) {
  switch (format) {
    case RowFormat::kFp8Bf16:
      return visit(CacheRow<RowFormat::kFp8Bf16>{});
    case RowFormat::kFp8F32:
      return visit(CacheRow<RowFormat::kFp8F32>{});
    case RowFormat::kF32:
      return visit(CacheRow<RowFormat::kF32>{});
    case RowFormat::kFp8Blocks:
      return visit(CacheRow<RowFormat::kFp8Blocks>{});
    case RowFormat::kFp4Blocks:
      return visit(CacheRow<RowFormat::kFp4Blocks>{});
  }
  wrong_format();
}

LOCKSTEP_HOST_DEVICE constexpr const char* format_name(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kName; });
}

LOCKSTEP_HOST_DEVICE constexpr bool has_integer_product(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kIntegerMatmul; });
}

// Whether a format's WeightBlock derives from GgmlBlock.
template <typename Block>
inline constexpr bool kIsGgmlBlock = requires {
  Block::kStepWord;
};

LOCKSTEP_HOST_DEVICE constexpr bool is_ggml_block(WeightFormat format) {
  return visit_format(format, [](auto block) { return kIsGgmlBlock<decltype(block)>; });
}

// What a stored format is packed as, unless it is recoded.
LOCKSTEP_HOST_DEVICE constexpr WeightFormat kept_format(WeightFormat stored) {
  return stored == WeightFormat::kMxfp4 ? WeightFormat::kFp4 : stored;
}

LOCKSTEP_HOST_DEVICE constexpr int block_cols(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kCols; });
}

LOCKSTEP_HOST_DEVICE constexpr size_t block_bytes(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kBytes; });
}

// Rounded up, since some of ggml's blocks end in half a line.
LOCKSTEP_HOST_DEVICE constexpr int block_lines(WeightFormat format) {
  return static_cast<int>((block_bytes(format) + kLineBytes - 1) / kLineBytes);
}

LOCKSTEP_HOST_DEVICE constexpr size_t row_bytes(RowFormat format, int dims) {
  return visit_format(format, [dims](auto row) { return decltype(row)::bytes(dims); });
}

}  // namespace lockstep
