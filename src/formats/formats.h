#pragma once

// Every format, and the way from one that is known only at run time to its header.

#include "formats/bf16.h"
#include "formats/f32.h"
#include "formats/f32_row.h"
#include "formats/fp4.h"
#include "formats/fp4_block_row.h"
#include "formats/fp8.h"
#include "formats/fp8_block_row.h"
#include "formats/fp8_row.h"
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

LOCKSTEP_HOST_DEVICE constexpr int block_cols(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kCols; });
}

LOCKSTEP_HOST_DEVICE constexpr int block_lines(WeightFormat format) {
  return visit_format(format, [](auto block) { return decltype(block)::kLines; });
}

LOCKSTEP_HOST_DEVICE constexpr size_t block_bytes(WeightFormat format) {
  return block_lines(format) * kLineBytes;
}

LOCKSTEP_HOST_DEVICE constexpr size_t row_bytes(RowFormat format, int dims) {
  return visit_format(format, [dims](auto row) { return decltype(row)::bytes(dims); });
}

}  // namespace lockstep
