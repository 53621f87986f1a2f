#include "backend/cpu/attention/selection.h"

#include <algorithm>

namespace lockstep {

void find_block_maxima(const float* scores, int n, Range blocks, float* maxima) {
  for (int block = blocks.begin; block < blocks.end; ++block) {
    const int first = block * kLanes;
    maxima[block] = *std::max_element(scores + first, scores + std::min(n, first + kLanes));
  }
}

// Ties go to the lower block, so a score in a block that is passed over has k others before it.
void select_by_blocks(const Kernels& kernels, const float* scores, float* maxima, int n, int k,
                      float* work, int32_t* blocks, int32_t* indices) {
  kernels.top_k(maxima, ceil_div(n, kLanes), k, blocks);
  float* end = work;
  for (int i = 0; i < k; ++i) {
    const int first = blocks[i] * kLanes;
    end = std::copy(scores + first, scores + std::min(n, first + kLanes), end);
  }
  kernels.top_k(work, static_cast<int>(end - work), k, indices);
  for (int i = 0; i < k; ++i)
    indices[i] = blocks[indices[i] / kLanes] * kLanes + indices[i] % kLanes;
}

}  // namespace lockstep
