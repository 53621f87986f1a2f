#pragma once

#include <span>

#include "base/arena.h"
#include "base/rows.h"
#include "kernels/cpu_context.h"
#include "lockstep/request.h"

namespace lockstep {

// What one choice samples with.
struct SamplerSettings {
  const Sampling* sampling = nullptr;
  uint64_t noise_key = 0;
  int prompt_length = 0;
  int32_t eos_token = -1;
};

uint64_t noise_key(uint64_t seed, int choice);

inline constexpr int32_t kNoToken = -1;

// Picks the token with the highest logit plus Gumbel noise. The noise is a function of the seed,
// the choice, the position and the token id alone. A drafter that samples the same way tends to
// agree with the model, and a draft is accepted exactly when the model picks it anyway.
class Sampler {
 public:
  Sampler(int vocab_size, const Kernels& kernels, int threads, Arena& arena);

  // The token after `context`, or kNoToken if a logit is not finite. `allowed` has a bit for each
  // token, and may be null. A caller that is in no loop of the pool's can name it as `helpers`.
  int32_t sample(const float* logits, const SamplerSettings& settings,
                 std::span<const int32_t> context, const uint32_t* allowed, int thread,
                 ThreadPool* helpers = nullptr) const;

  // Fills in the model's own log-probability of token.id, and the `top` best alternatives.
  void score(const float* logits, int top, Token& token, int thread) const;

 private:
  void adjust(float* logits, const SamplerSettings& settings, std::span<const int32_t> context,
              const uint32_t* allowed, int thread) const;
  void penalize(float* logits, const SamplerSettings& settings, std::span<const int32_t> context,
                int thread) const;
  std::span<const int32_t> shortlist(const float* logits, float largest, const Sampling& sampling,
                                     int thread) const;

  int vocab_size_;
  const Kernels& kernels_;
  Rows<float> adjusted_;
  Rows<float> weights_;
  Rows<int32_t> ids_;
  Rows<int32_t> counts_;  // all zero between calls
};

}  // namespace lockstep
