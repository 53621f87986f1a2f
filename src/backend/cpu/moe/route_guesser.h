#pragma once

#include <span>
#include <vector>

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// Routes a few rows early, as if the sublayers in between added nothing to the streams. The
// guess decides only what is read from disk meanwhile. It has buffers of its own, and no
// collective.
class RouteGuesser {
 public:
  RouteGuesser(const Config& config, Scratch& scratch);

  // The gate's experts, without repeats: each row's best, then each row's second, and so on. The
  // arguments are those of Backend::expect_experts().
  std::span<const int32_t> guess(const CpuBatch& batch, Buffer streams, const HcWeights& reader,
                                 Buffer carried, const Gate& gate);

 private:
  void read_streams(const CpuBatch& batch, Range rows, Buffer streams, const HcWeights& reader,
                    Buffer carried) const;

  int most_rows_;
  Rows<float> mixes_;
  Rows<float> x_;
  Rows<float> scores_;
  std::vector<int32_t> guessed_;
};

}  // namespace lockstep
