#pragma once

// The highest few of very many scores, with most of the work shared between threads. They lie in
// the blocks whose maxima are highest, so one thread need only look at the maxima and those blocks.

#include "kernels/kernels.h"
#include "parallel/split.h"

namespace lockstep {

// With more scores than this, select_by_blocks() is worth the maxima. It needs more than k blocks.
constexpr int most_without_blocks(int k) { return 2 * k * kLanes; }
constexpr bool selects_by_blocks(int n, int k) { return n > most_without_blocks(k); }

// The floats that select_by_blocks() works in.
constexpr int selection_floats(int k) { return k * kLanes; }

// For some blocks of 16 among n scores.
void find_block_maxima(const float* scores, int n, Range blocks, float* maxima);

// What Kernels::top_k gives. Overwrites the maxima and their padding, `work`, and k of `blocks`.
void select_by_blocks(const Kernels& kernels, const float* scores, float* maxima, int n, int k,
                      float* work, int32_t* blocks, int32_t* indices);

}  // namespace lockstep
