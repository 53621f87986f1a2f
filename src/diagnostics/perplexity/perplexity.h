#pragma once

// How well a model predicts a text, and how far two precisions are apart on it.

#include <filesystem>
#include <optional>

#include "lockstep/options.h"

namespace lockstep {

inline constexpr int kDefaultPerplexityWindow = 2048;

struct PerplexitySettings {
  std::filesystem::path text_file;
  // The text is scored in windows of this many tokens, each of which starts afresh with BOS.
  std::optional<int> window;
  int64_t max_tokens = INT64_MAX;
  // Scores the text again in this precision, once the first weights have been freed.
  std::optional<Precision> reference;
};

struct PerplexityReport {
  struct Comparison {
    double loss = 0;           // the reference's
    double kl_divergence = 0;  // KL(reference || model), in nats: the mean over the tokens
    double largest_kl_divergence = 0;
    double top1_agreement = 0;  // the share of the tokens before which both rank the same one first
  };

  int64_t tokens = 0;
  uint64_t bytes = 0;
  int window = 0;
  int64_t windows = 0;
  double loss = 0;  // the mean negative log-probability of a token, in nats
  std::optional<Comparison> comparison;
};

// Memory does not grow with the text. The report has the same bits however the work is arranged.
PerplexityReport measure_perplexity(const std::filesystem::path& folder, const Options& options,
                                    const PerplexitySettings& settings);

}  // namespace lockstep
