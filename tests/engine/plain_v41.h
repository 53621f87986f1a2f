#pragma once

// V4.1's trunk by its formulas: one sequence, in doubles, with no rounding. Each value is worked
// out when it is first needed, so a long prompt costs only what its last token depends on. Of the
// engine it uses the Engram hash alone, which has reference vectors of its own.

#include <functional>
#include <optional>

#include "engram/hash.h"
#include "support/plain_tensors.h"

namespace lockstep::testing::plain {

class V41 {
 public:
  // What a token takes from layer to layer.
  struct State {
    Vector streams{};
    Vector pre = {1, 0, 0, 0};
    std::vector<int> chosen{};
    std::vector<int> candidates{};
  };

  V41(const std::filesystem::path& folder, const std::optional<EngramHash>& hash,
      std::vector<int32_t> tokens)
      : config_(read_config(folder / "config.json")),
        hash_(hash),
        tensors_(folder),
        tokens_(std::move(tokens)) {}

  std::vector<float> logits(int position) {
    const Vector made = tensors_.times("head", collapsed(input(config_.layers, position), "norm"));
    return {made.begin(), made.end()};
  }

  // After the layer's Engram, if it has one.
  const State& input(int layer, int position) {
    const auto known = inputs_.find({layer, position});
    if (known != inputs_.end()) return known->second;
    State state;
    if (layer == 0) {
      const Vector embedding = tensors_.row("embed", tokens_[position]);
      for (int i = 0; i < kStreams; ++i) append(state.streams, embedding);
    } else {
      state = input(layer - 1, position);
      const std::string below = prefix(layer - 1);
      sublayer(state, below, "attn",
               [&](const Vector& x) { return attention(layer - 1, position, x, state); });
      sublayer(state, below, "ffn", [&](const Vector& x) { return experts(below + "ffn.", x); });
    }
    if (lists(config_.engram.layers, layer)) add_engram(layer, position, state.streams);
    return inputs_[{layer, position}] = std::move(state);
  }

 private:
  using Place = std::pair<int, int>;  // a layer, and a position or an entry

  struct Entry {
    Vector row;
    Vector key;
  };

  static std::string prefix(int layer) { return "layers." + std::to_string(layer) + "."; }
  static bool lists(const std::vector<int>& list, int item) {
    return std::ranges::count(list, item) > 0;
  }
  static void append(Vector& to, const Vector& more) {
    to.insert(to.end(), more.begin(), more.end());
  }
  static void add(double factor, View from, double* to) {
    for (const double value : from) *to++ += factor * value;
  }
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

  // In ascending order. A tie goes to the lower one.
  static std::vector<int> best(std::vector<int> among, const Vector& scores, size_t count) {
    std::ranges::sort(among, {}, [&](int each) { return std::pair(-scores[each], each); });
    among.resize(std::min(among.size(), count));
    std::ranges::sort(among);
    return among;
  }
  static std::vector<int> all_of(size_t count) {
    std::vector<int> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  Vector norm(const Vector& x, const std::string& name) {
    Vector y = rms(x, config_.norm_eps);
    std::ranges::transform(y, tensors_.floats(name + ".weight"), y.begin(), std::multiplies());
    return y;
  }
  Vector turned(View x, int position, int layer) const {
    return rotated(x, position, config_, config_.compress_ratios[layer] > 0);
  }
  Vector collapsed(const State& state, const std::string& norm_name) {
    Vector sum(config_.hidden_size);
    for (int i = 0; i < kStreams; ++i)
      add(state.pre[i], part(state.streams, i, sum.size()), sum.data());
    return norm(sum, norm_name);
  }
  Vector attention_input(int layer, int position) {
    return collapsed(input(layer, position), prefix(layer) + "attn_norm");
  }

  // Divides each row of a 4 x 4 matrix by its sum, or each column.
  static void balance(double* matrix, int along, int across, double eps) {
    for (int i = 0; i < kStreams; ++i, matrix += across) {
      const double sum = matrix[0] + matrix[along] + matrix[2 * along] + matrix[3 * along];
      for (int j = 0; j < kStreams; ++j) matrix[j * along] /= sum + eps;
    }
  }

  void sublayer(State& state, const std::string& layer, const std::string& kind,
                const std::function<Vector(const Vector&)>& body) {
    const std::string stem = layer + "hc_" + kind;
    Vector mix = tensors_.times(stem + "_fn", rms(state.streams, config_.norm_eps));
    for (int i = 0; i < 24; ++i) {
      mix[i] = mix[i] * tensors_.floats(stem + "_scale")[std::min(i / 4, 2)] +
               tensors_.floats(stem + "_base")[i];
    }
    double* carry = &mix[8];
    for (double& value : std::span(carry, 16)) value = std::exp(value);
    balance(carry, 1, 4, 0);
    for (double& value : std::span(carry, 16)) value += config_.hc_eps;
    for (int round = 0; round < config_.sinkhorn_iterations; ++round) {
      if (round > 0) balance(carry, 1, 4, config_.hc_eps);
      balance(carry, 4, 1, config_.hc_eps);
    }

    const Vector y = body(collapsed(state, layer + kind + "_norm"));
    Vector streams(state.streams.size());
    for (int to = 0; to < kStreams; ++to) {
      add(2 * sigmoid(mix[4 + to]), y, &streams[to * y.size()]);
      for (int from = 0; from < kStreams; ++from)
        add(carry[4 * from + to], part(state.streams, from, y.size()), &streams[to * y.size()]);
      state.pre[to] = sigmoid(mix[to]) + config_.hc_eps;
    }
    state.streams = streams;
  }

  void add_engram(int layer, int position, Vector& streams) {
    const std::string name = prefix(layer) + "engram.";
    const std::vector<int>& layers = config_.engram.layers;
    std::vector<uint32_t> rows(config_.engram.columns());
    hash_.value().rows(static_cast<int>(std::ranges::find(layers, layer) - layers.begin()),
                       std::span(tokens_).first(position + 1), rows);
    Vector joined;
    for (const uint32_t row : rows) append(joined, tensors_.row(name + "embed", row));
    const Vector made = tensors_.times(name + "wkv", joined);
    const size_t width = config_.hidden_size;
    for (int i = 0; i < kStreams; ++i) {
      const Vector query = rms(part(streams, i, width), config_.norm_eps);
      const Vector key = rms(part(made, i, width), config_.norm_eps);
      const View query_weights = part(tensors_.floats(name + "q_weight"), i, width);
      const View key_weights = part(tensors_.floats(name + "k_weight"), i, width);
      double match = 0;
      for (size_t j = 0; j < width; ++j)
        match += query_weights[j] * key_weights[j] * query[j] * key[j] / std::sqrt(width);
      const double gate = sigmoid(std::copysign(std::sqrt(std::max(std::abs(match), 1e-6)), match));
      add(gate, part(made, kStreams, width), &streams[i * width]);
    }
  }

  const Vector& window_row(int layer, int position) {
    Vector& made = windows_[{layer, position}];
    if (!made.empty()) return made;
    const std::string name = prefix(layer) + "attn.";
    const Vector kv = tensors_.times(name + "wkv", attention_input(layer, position));
    return made = turned(norm(kv, name + "kv_norm"), position, layer);
  }

  // Of the nearest source.
  const Entry& entry(int layer, int index) {
    while (!lists(config_.sharing.source_layers, layer)) --layer;
    Entry& made = entries_[{layer, index}];
    if (!made.row.empty()) return made;
    const std::string name = prefix(layer) + "attn.";
    const int first = index * config_.compress_ratios[layer];
    const auto project = [&](const char* matrix, int position) {
      return tensors_.times(name + "compressor." + matrix, attention_input(layer, position));
    };
    Vector pooled = project("wkv", first);
    if (config_.compress_ratios[layer] == 2) {
      const Vector second = project("wkv", first + 1);
      const std::array logits = {project("wgate", first), project("wgate", first + 1)};
      for (size_t i = 0; i < pooled.size(); ++i)
        pooled[i] = std::lerp(pooled[i], second[i], sigmoid(logits[1][i] - logits[0][i]));
    }
    const Vector latent = norm(pooled, name + "compressor.norm");
    const Vector key = norm(tensors_.times(name + "indexer.wk", latent), name + "indexer.k_norm");
    return made = {turned(latent, first, layer), turned(key, first, layer)};
  }

  // The scores' scale is positive, so it is left out.
  void choose(int layer, int position, const Vector& x, const Vector& latent, State& state) {
    const std::string name = prefix(layer) + "attn.indexer.";
    const Vector queries = tensors_.times(name + "wq_b", latent);
    const Vector weights = tensors_.times(name + "weights_proj", x);
    std::vector<Vector> heads(config_.index_heads);
    for (int head = 0; head < config_.index_heads; ++head)
      heads[head] = turned(part(queries, head, kIndexDims), position, layer);
    Vector scores((position + 1) / config_.compress_ratios[layer]);
    std::vector<int> among = all_of(scores.size());
    for (const int index : among) {
      const Vector& key = entry(layer, index).key;
      for (int head = 0; head < config_.index_heads; ++head)
        scores[index] += weights[head] * std::max(0.0, dot(heads[head], key));
    }

    const SharingConfig& sharing = config_.sharing;
    const int size = sharing.candidate_block_size;
    if (layer == sharing.candidate_layer && !scores.empty()) {
      const int newest = among.back() / size;
      Vector maxima(newest);
      for (int block = 0; block < newest; ++block)
        maxima[block] = std::ranges::max(part(scores, block, size));
      state.candidates = best(all_of(newest), maxima, sharing.candidate_blocks - 1);
      state.candidates.push_back(newest);
    } else if (sharing.candidate_layer >= 0 && layer > sharing.candidate_layer) {
      std::erase_if(among, [&](int index) {
        return !std::ranges::binary_search(state.candidates, index / size);
      });
    }
    state.chosen = best(among, scores, config_.index_topk);
  }

  Vector attention(int layer, int position, const Vector& x, State& state) {
    const std::string name = prefix(layer) + "attn.";
    const Vector latent = norm(tensors_.times(name + "wq_a", x), name + "q_norm");
    if (lists(config_.sharing.indexer_layers, layer)) choose(layer, position, x, latent, state);
    std::vector<Vector> seen;
    for (int before = std::max(0, position - config_.window + 1); before <= position; ++before)
      seen.push_back(window_row(layer, before));
    if (config_.compress_ratios[layer] > 0) {
      for (const int index : state.chosen) seen.push_back(entry(layer, index).row);
    }
    const Vector queries = tensors_.times(name + "wq_b", latent);
    Vector heads;
    for (int head = 0; head < config_.heads; ++head) {
      const Vector query = turned(part(queries, head, config_.head_dim), position, layer);
      const double sink = tensors_.floats(name + "attn_sink")[head];
      append(heads, turned(attend(query, seen, sink), -position, layer));
    }
    return tensors_.times(name + "wo_b",
                          tensors_.times(name + "wo_a", heads, config_.output_groups));
  }

  Vector expert(const std::string& name, const Vector& x) {
    Vector hidden = tensors_.times(name + ".w1", x);
    const Vector up = tensors_.times(name + ".w3", x);
    const double limit = config_.swiglu_limit;
    for (size_t i = 0; i < hidden.size(); ++i) {
      const double gate = std::min(hidden[i], limit);
      hidden[i] = gate * sigmoid(gate) * std::clamp(up[i], -limit, limit);
    }
    return tensors_.times(name + ".w2", hidden);
  }

  Vector experts(const std::string& name, const Vector& x) {
    Vector scores = tensors_.times(name + "gate", x);
    for (double& score : scores) score = std::sqrt(std::log1p(std::exp(score)));
    Vector biased = scores;
    add(1, tensors_.floats(name + "gate.bias"), biased.data());
    const std::vector<int> chosen = best(all_of(scores.size()), biased, config_.experts_per_token);
    double total = 0;
    for (const int id : chosen) total += scores[id];
    if (chosen.size() == 1) total = 1;
    Vector sum = expert(name + "shared_experts", x);
    for (const int id : chosen) {
      add(scores[id] / total * config_.routed_scale,
          expert(name + "experts." + std::to_string(id), x), sum.data());
    }
    return sum;
  }

  const Config config_;
  const std::optional<EngramHash>& hash_;
  Tensors tensors_;
  const std::vector<int32_t> tokens_;
  std::map<Place, State> inputs_;
  std::map<Place, Vector> windows_;
  std::map<Place, Entry> entries_;
};

}  // namespace lockstep::testing::plain
