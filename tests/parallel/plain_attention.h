#pragma once

// The attention sublayer by its formulas: one sequence, in doubles, from the stored weights, with
// no shard, cache or rounding. It shares no arithmetic with the engine.

#include <map>
#include <numeric>

#include "checkpoint/safetensors/safetensors_checkpoint.h"
#include "kernels/plain_floats.h"
#include "support/plain_math.h"

namespace lockstep::testing {

class PlainAttention {
 public:
  using Vector = plain::Vector;

  PlainAttention(const SafetensorsCheckpoint& checkpoint, int layer)
      : checkpoint_(checkpoint),
        config_(checkpoint.config()),
        prefix_("layers." + std::to_string(layer) + ".attn."),
        ratio_(config_.compress_ratios[layer]) {}

  // The output for the sequence's next token, whose normalised input is x.
  Vector next(const Vector& x) {
    const int position = static_cast<int>(window_.size());
    const Vector latent = norm(times("wq_a", x), "q_norm.weight");
    window_.push_back(rotated(norm(times("wkv", x), "kv_norm.weight"), position));
    if (ratio_ > 0) compress("compressor.", x, entries_);
    if (ratio_ == kShortRatio) compress("indexer.compressor.", x, keys_);

    std::vector<Vector> visible(window_.end() - std::min(config_.window, position + 1),
                                window_.end());
    for (const int entry : chosen(x, latent, position)) visible.push_back(entries_.made[entry]);

    const Vector queries = times("wq_b", latent);
    Vector heads;
    for (int head = 0; head < config_.heads; ++head) {
      const Vector query = rotated(rms(plain::part(queries, head, config_.head_dim)), position);
      const Vector output =
          rotated(plain::attend(query, visible, values("attn_sink")[head]), -position);
      heads.insert(heads.end(), output.begin(), output.end());
    }
    const int group_width = config_.heads / config_.output_groups * config_.head_dim;
    Vector groups(size_t{1} * config_.output_groups * config_.output_rank);
    for (int row = 0; row < std::ssize(groups); ++row) {
      groups[row] = plain::dot(plain::part(values("wo_a.weight"), row, group_width),
                               plain::part(heads, row / config_.output_rank, group_width));
    }
    return times("wo_b", groups);
  }

 private:
  struct Compressed {
    std::vector<Vector> values;  // by token
    std::vector<Vector> logits;
    std::vector<Vector> made;  // by entry
  };

  const Vector& values(const std::string& name) {
    Vector& made = tensors_[name];
    if (!made.empty()) return made;
    const Tensor& tensor = checkpoint_.tensor(prefix_ + name);
    if (tensor.type != DType::kE4m3) {
      for (const float value : tensor.read_floats()) made.push_back(value);
      return made;
    }
    const auto bytes_of = [](const Tensor& stored) {
      std::vector<uint8_t> bytes(stored.bytes);
      stored.read(0, std::as_writable_bytes(std::span(bytes)));
      return bytes;
    };
    const Tensor& scale = checkpoint_.tensor(prefix_ + name.substr(0, name.rfind('.')) + ".scale");
    const std::vector<uint8_t> scales = bytes_of(scale);
    const int64_t cols = tensor.shape[1];
    for (int64_t i = 0; const uint8_t code : bytes_of(tensor)) {
      const int64_t tile = i / cols / 128 * scale.shape[1] + i % cols / 128;
      made.push_back(e4m3_value(code) * e8m0_value(scales[tile]));
      ++i;
    }
    return made;
  }

  Vector times(const std::string& name, const Vector& x) {
    const Vector& matrix = values(name + ".weight");
    Vector y(matrix.size() / x.size());
    for (int row = 0; row < std::ssize(y); ++row)
      y[row] = plain::dot(plain::part(matrix, row, x.size()), x);
    return y;
  }

  Vector rms(plain::View x) const { return plain::rms(x, config_.norm_eps); }
  Vector rotated(plain::View x, int position) const {
    return plain::rotated(x, position, config_, ratio_ > 0);
  }

  Vector norm(const Vector& x, const std::string& name) {
    Vector y = rms(x);
    std::ranges::transform(y, values(name), y.begin(), std::multiplies());
    return y;
  }

  void compress(const std::string& name, const Vector& x, Compressed& state) {
    const int position = static_cast<int>(state.values.size());
    state.values.push_back(times(name + "wkv", x));
    Vector& logits = state.logits.emplace_back(times(name + "wgate", x));
    std::ranges::transform(logits,
                           plain::part(values(name + "ape"), position % ratio_, logits.size()),
                           logits.begin(), std::plus());
    if ((position + 1) % ratio_ != 0) return;

    // At ratio 4 the group before gives its first halves, and the entry's own its second halves.
    const bool overlaps = ratio_ == kShortRatio;
    const int first = position + 1 - ratio_;
    Vector pooled(logits.size() / (overlaps ? 2 : 1));
    for (size_t channel = 0; channel < pooled.size(); ++channel) {
      double total = 0;
      for (int token = overlaps ? std::max(0, first - ratio_) : first; token <= position; ++token) {
        const size_t col = channel + (overlaps && token >= first ? pooled.size() : 0);
        const double weight = std::exp(state.logits[token][col]);
        pooled[channel] += weight * state.values[token][col];
        total += weight;
      }
      pooled[channel] /= total;
    }
    state.made.push_back(rotated(norm(pooled, name + "norm.weight"), first));
  }

  // The Hadamard transform is orthogonal and the scores' scale is positive, so neither is needed.
  std::vector<int> chosen(const Vector& x, const Vector& latent, int position) {
    std::vector<int> entries(entries_.made.size());
    std::iota(entries.begin(), entries.end(), 0);
    if (ratio_ != kShortRatio || std::ssize(entries) <= config_.index_topk) return entries;

    const Vector queries = times("indexer.wq_b", latent);
    const Vector weights = times("indexer.weights_proj", x);
    Vector scores(entries.size());
    for (int head = 0; head < config_.index_heads; ++head) {
      const Vector query = rotated(plain::part(queries, head, kIndexDims), position);
      for (const int entry : entries)
        scores[entry] += weights[head] * std::max(0.0, plain::dot(query, keys_.made[entry]));
    }
    std::ranges::sort(entries, {}, [&](int entry) { return std::pair(-scores[entry], entry); });
    entries.resize(config_.index_topk);
    return entries;
  }

  const SafetensorsCheckpoint& checkpoint_;
  const Config& config_;
  std::string prefix_;
  int ratio_;
  std::map<std::string, Vector> tensors_;
  std::vector<Vector> window_;
  Compressed entries_;
  Compressed keys_;
};

}  // namespace lockstep::testing
