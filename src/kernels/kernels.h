#pragma once

#include <vector>

#include "formats/formats.h"
#include "lockstep/arithmetic.h"

namespace lockstep {

// The vector work of the engine, for one instruction set. Each function has one order of
// operations, written once in generic/, and returns the same bits on every instruction set.
// A length `n` is a multiple of 16 unless it says otherwise. No function allocates.
struct Kernels {
  Isa isa;

  // Writes whole blocks in the source's kept_format(), or in kInt8 from one that has no integer
  // product. Returns false if a value is not finite.
  bool (*pack_panel)(const StoredPanel& source, WeightFormat format, std::byte* out);
  // Rounds to int8 with a scale for each 128 values. n is a multiple of 32.
  void (*quantize)(const float* x, int n, QuantizedBlock* out);
  // outputs[r][0 : 16 panels] = weights . inputs[r]. The first takes the formats that have an
  // integer product, and the second all but kInt8.
  void (*multiply_quantized)(const PanelRange& weights, const QuantizedBlock* const* inputs,
                             float* const* outputs, int rows);
  void (*multiply_float)(const PanelRange& weights, const float* const* inputs,
                         float* const* outputs, int rows);

  float (*sum_of_squares)(const float* x, int n);
  // 1 / sqrt(mean(x^2) + eps)
  float (*inverse_rms)(const float* x, int n, float eps);
  // out = x * factor * weights; `weights` may be null.
  void (*scale)(const float* x, float factor, const float* weights, int n, float* out);
  void (*add)(const float* a, const float* b, int n, float* out);
  // out += factor * x
  void (*add_scaled)(const float* x, float factor, int n, float* out);
  // The sum of a * b * a_weights * b_weights. The weights are multiplied first, so a file that
  // stores their product gives the same bits.
  float (*weighted_dot)(const float* a, const float* b, const float* a_weights,
                        const float* b_weights, int n);
  // out = sum of weights[i] times row rows[i] of x, in order.
  void (*weighted_sum)(const float* x, size_t stride, const int32_t* rows, const float* weights,
                       int count, int n, float* out);
  void (*widen_bf16)(const uint16_t* x, int n, float* out);
  void (*sigmoid)(const float* x, int n, float* out);
  // sqrt(log(1 + exp(x)))
  void (*sqrt_softplus)(const float* x, int n, float* out);
  // gate = silu(min(gate, limit)) * clamp(up, -limit, limit)
  void (*swiglu)(float* gate, const float* up, float limit, int n);
  // out = exp((x - shift) * factor), with a floor of exp(-60). Any n.
  void (*exp)(const float* x, float shift, float factor, int n, float* out);
  // Any n from 1. NaN if some value is not finite.
  float (*finite_max)(const float* x, int n);

  // Turns 64 values by the rotation, or back if `direction` is -1.
  void (*rotate)(float* x, const Rotation& rotation, float direction);
  // The orthonormal Walsh-Hadamard transform of 128 values.
  void (*hadamard)(float* x);
  // Replaces 4 x 4 logits by their softmax over rows, balanced by Sinkhorn's iteration.
  void (*sinkhorn)(float* matrix, int iterations, float eps);
  // streams[j] = post[j] * y + sum of carry[i][j] * streams[i], for n columns of four
  // streams that lie `stride` apart.
  void (*mix_streams)(float* streams, int stride, const float* y, const StreamMix& mix, int n);
  // A mean of `slots` rows of values, with a softmax over the slots for each channel.
  void (*pool)(const float* const* values, const float* const* logits, int slots, int n,
               float* out);

  void (*encode_row)(const float* x, int dims, RowFormat format, std::byte* out);
  void (*decode_row)(const std::byte* row, int dims, RowFormat format, float* out);
  void (*attend)(const AttentionJob& job);
  // The same in pieces. The first takes a job of one tile, leaves its queries alone, and writes a
  // part for each head. The second merges one head's parts, which lie `stride` floats apart.
  void (*attend_tile)(const AttentionJob& job, float* parts);
  void (*merge_tiles)(const float* parts, size_t stride, int tiles, float sink, int dims,
                      float* out);

  // Indexer keys are the rows of kFp4 or kF32 blocks. A score is the sum over heads of
  // weight * max(0, query . key); each block gives 16.
  void (*store_index_key)(const float* key, WeightFormat format, std::byte* block, int lane);
  void (*round_index_query)(const float* query, IndexQuery* out);
  void (*score_fp4_keys)(const IndexQuery* queries, const float* weights, int heads,
                         const std::byte* block, float* scores);
  void (*score_f32_keys)(const float* queries, const float* weights, int heads,
                         const std::byte* block, float* scores);
  // Writes the indices of the k highest of n scores in ascending order; a tie goes to the lower
  // index. Any k <= n. Overwrites the scores and their padding to a multiple of 16.
  void (*top_k)(float* scores, int n, int k, int32_t* indices);

  // Probes of the machine's limits. The first reads `bytes`, a multiple of 1024, as `streams`
  // interleaved runs (1, 2, 4, 8 or 16). The second does int8 products in registers and returns
  // how many. `sink` keeps the compiler from dropping the work.
  void (*probe_read)(const std::byte* data, size_t bytes, int streams, int32_t* sink);
  uint64_t (*probe_int8)(int rounds, int32_t* sink);
};

// What this CPU can run, slowest first.
std::vector<Isa> supported_isas();

// kAuto is the fastest. Throws for an instruction set that the CPU lacks.
const Kernels& kernels_for(Isa isa);

}  // namespace lockstep
