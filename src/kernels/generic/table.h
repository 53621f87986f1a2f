#pragma once

// Fills the table of the instruction set LOCKSTEP_ISA, whose vectors.h has been included.

#include "kernels/generic/attention.h"
#include "kernels/generic/cached_rows.h"
#include "kernels/generic/elementwise.h"
#include "kernels/generic/indexer.h"
#include "kernels/generic/matmul.h"
#include "kernels/generic/pack.h"
#include "kernels/generic/probes.h"
#include "kernels/generic/quantize.h"
#include "kernels/generic/top_k.h"

namespace lockstep::LOCKSTEP_ISA {

// NOLINTNEXTLINE(misc-definitions-in-headers): each namespace includes this file once
extern constinit const Kernels kKernels = {
    .isa = kIsa,
    .pack_panel = pack_panel,
    .quantize = quantize,
    .multiply_quantized = multiply_quantized,
    .multiply_float = multiply_float,
    .sum_of_squares = sum_of_squares,
    .inverse_rms = inverse_rms,
    .scale = scale,
    .add = add,
    .add_scaled = add_scaled,
    .weighted_dot = weighted_dot,
    .weighted_sum = weighted_sum,
    .widen_bf16 = widen_bf16,
    .sigmoid = sigmoid_row,
    .sqrt_softplus = sqrt_softplus,
    .swiglu = swiglu,
    .exp = exp_row,
    .finite_max = finite_max,
    .rotate = rotate,
    .hadamard = hadamard,
    .sinkhorn = sinkhorn,
    .mix_streams = mix_streams,
    .pool = pool,
    .encode_row = encode_row,
    .decode_row = decode_row,
    .attend = attend,
    .attend_tile = attend_tile,
    .merge_tiles = merge_tiles,
    .store_index_key = store_index_key,
    .round_index_query = round_index_query,
    .score_fp4_keys = score_fp4_keys,
    .score_f32_keys = score_f32_keys,
    .top_k = top_k,
    .probe_read = probe_read,
    .probe_int8 = probe_int8,
};

}  // namespace lockstep::LOCKSTEP_ISA
