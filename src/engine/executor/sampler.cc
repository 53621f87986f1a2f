#include "engine/executor/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/exact_math.h"
#include "parallel/split.h"

namespace lockstep {
namespace {

constexpr float kGreedyBelow = 1e-5F;
// A grammar outranks min_tokens, so that a reply that has to end can.
constexpr float kPostponed = -1e29F;
constexpr float kForbidden = -1e30F;
// Threads share the vocabulary in chunks.
constexpr int kLeastChunk = 2048;
constexpr int kMostChunks = 64;

// SplitMix64's output for one counter value.
uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Small bits give large noise: it is below (leading zeros + 1) ln 2.
double gumbel(uint64_t bits) {
  const double uniform = 1 - (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  return -exact_log(-exact_log(uniform));
}

// Which token has the highest logit plus noise.
struct GumbelMax {
  struct Leader {
    int32_t token = kNoToken;
    double score = 0;
  };

  Leader run(Leader leader, std::span<const int32_t> tokens) const {
    for (const int32_t token : tokens) {
      const double logit = (double{logits[token]} - largest) * inverse_temperature;
      const uint64_t bits = random_bits(key, token);
      // The bound spares nearly all tokens the two logarithms.
      if (logit + 0.7 * (std::countl_zero(bits) + 1) < leader.score) continue;
      const double score = logit + gumbel(bits);
      if (score > leader.score) leader = {token, score};
    }
    return leader;
  }

  const float* logits;
  float largest;
  double inverse_temperature;
  uint64_t key;
};

bool has_penalty(const Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
         sampling.frequency_penalty != 0;
}

// Highest logit first, and the lower id among equals.
auto better_by(const float* logits) {
  return [logits](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
}

}  // namespace

uint64_t noise_key(uint64_t seed, int choice) { return random_bits(random_bits(seed, 0), choice); }

Sampler::Sampler(int vocab_size, const Kernels& kernels, int threads, Arena& arena)
    : vocab_size_(vocab_size),
      kernels_(kernels),
      adjusted_(arena.take_rows<float>(threads, vocab_size)),
      weights_(arena.take_rows<float>(threads, vocab_size)),
      ids_(arena.take_rows<int32_t>(threads, vocab_size)),
      counts_(arena.take_rows<int32_t>(threads, vocab_size)) {}

int32_t Sampler::sample(const float* logits, const SamplerSettings& settings,
                        std::span<const int32_t> context, const uint32_t* allowed, int thread,
                        ThreadPool* helpers) const {
  const Sampling& sampling = *settings.sampling;
  float* adjusted = adjusted_[thread];
  std::copy_n(logits, vocab_size_, adjusted);
  if (std::isnan(kernels_.finite_max(logits, vocab_size_))) return kNoToken;
  adjust(adjusted, settings, context, allowed, thread);
  const float largest = kernels_.finite_max(adjusted, vocab_size_);
  if (std::isnan(largest)) return kNoToken;
  const auto best =
      static_cast<int32_t>(std::find(adjusted, adjusted + vocab_size_, largest) - adjusted);
  if (sampling.temperature < kGreedyBelow) return best;

  const GumbelMax gumbel_max = {adjusted, largest, 1 / double{sampling.temperature},
                                random_bits(settings.noise_key, context.size())};
  const GumbelMax::Leader favourite = {best, gumbel(random_bits(gumbel_max.key, best))};
  const std::span<const int32_t> tokens = shortlist(adjusted, largest, sampling, thread);
  if (helpers == nullptr) return gumbel_max.run(favourite, tokens).token;

  const int chunks = std::min(kMostChunks, ceil_div(static_cast<int>(tokens.size()), kLeastChunk));
  std::array<GumbelMax::Leader, kMostChunks> winners;
  helpers->run(chunks, [&](int chunk, int /*thread*/) {
    const Range some = Split::divided(static_cast<int>(tokens.size())).of(chunk, chunks);
    winners[chunk] = gumbel_max.run(favourite, tokens.subspan(some.begin, some.size()));
  });
  // Among equals the first wins, as it would on one thread.
  return std::ranges::max(std::span(winners).first(chunks), {}, &GumbelMax::Leader::score).token;
}

void Sampler::adjust(float* logits, const SamplerSettings& settings,
                     std::span<const int32_t> context, const uint32_t* allowed, int thread) const {
  const Sampling& sampling = *settings.sampling;
  for (const auto& [token, bias] : sampling.logit_bias) logits[token] += bias;
  if (has_penalty(sampling)) penalize(logits, settings, context, thread);
  if (std::ssize(context) - settings.prompt_length < sampling.min_tokens) {
    if (!sampling.ignore_eos) logits[settings.eos_token] = kPostponed;
    for (const int32_t token : sampling.stop_token_ids) logits[token] = kPostponed;
  }
  for (int token = 0; allowed != nullptr && token < vocab_size_; ++token) {
    if ((allowed[token / 32] >> token % 32 & 1) == 0) logits[token] = kForbidden;
  }
}

void Sampler::penalize(float* logits, const SamplerSettings& settings,
                       std::span<const int32_t> context, int thread) const {
  const Sampling& sampling = *settings.sampling;
  // Bit 0 says that the token is in the prompt; the rest counts it in the reply.
  int32_t* counts = counts_[thread];
  for (const int32_t token : context.first(settings.prompt_length)) counts[token] = 1;
  for (const int32_t token : context.subspan(settings.prompt_length)) counts[token] += 2;
  for (const int32_t token : context) {
    const int32_t seen = std::exchange(counts[token], 0);
    if (seen == 0) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    const int in_reply = seen / 2;
    if (in_reply > 0)
      logit -=
          sampling.frequency_penalty * static_cast<float>(in_reply) + sampling.presence_penalty;
  }
}

// The tokens that pass min-p, top-k and top-p.
std::span<const int32_t> Sampler::shortlist(const float* logits, float largest,
                                            const Sampling& sampling, int thread) const {
  int32_t* const ids = ids_[thread];
  int32_t* end = ids + vocab_size_;
  float* weights = weights_[thread];
  if (sampling.top_k > 0 && sampling.top_k < vocab_size_) {
    std::copy_n(logits, vocab_size_, weights);
    kernels_.top_k(weights, vocab_size_, sampling.top_k, ids);
    end = ids + sampling.top_k;
  } else {
    std::iota(ids, end, 0);
  }
  if (sampling.min_p == 0 && sampling.top_p == 1) return {ids, end};

  kernels_.exp(logits, largest, 1 / sampling.temperature, vocab_size_, weights);
  const auto drop_below = [&](double least) {
    end = std::remove_if(ids, end, [&](int32_t token) { return weights[token] < least; });
  };
  drop_below(sampling.min_p);
  if (sampling.top_p == 1) return {ids, end};

  double total = 0;
  for (const int32_t* token = ids; token < end; ++token) total += weights[*token];
  // Tokens this light cannot add up to what is cut off, so they need no sorting.
  drop_below(0.5 * (1 - double{sampling.top_p}) * total / vocab_size_);
  std::sort(ids, end, better_by(logits));
  int32_t* last = ids;
  for (double sum = weights[*last]; sum < sampling.top_p * total && last + 1 < end;)
    sum += weights[*++last];
  return {ids, last + 1};
}

void Sampler::score(const float* logits, int top, Token& token, int thread) const {
  float* weights = weights_[thread];
  const float largest = kernels_.finite_max(logits, vocab_size_);
  kernels_.exp(logits, largest, 1, vocab_size_, weights);
  const double log_total = exact_log(std::accumulate(weights, weights + vocab_size_, 0.0));
  const auto logprob = [&](int32_t id) {
    return static_cast<float>(double{logits[id]} - largest - log_total);
  };
  token.logprob = logprob(token.id);

  top = std::min(top, vocab_size_);
  token.top.clear();
  if (top == 0 || std::isnan(largest)) return;
  int32_t* ids = ids_[thread];
  std::copy_n(logits, vocab_size_, weights);
  kernels_.top_k(weights, vocab_size_, top, ids);
  std::sort(ids, ids + top, better_by(logits));
  for (int i = 0; i < top; ++i) token.top.push_back({ids[i], logprob(ids[i])});
}

}  // namespace lockstep
