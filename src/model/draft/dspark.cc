#include "model/draft/dspark.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

DsparkDrafter::DsparkDrafter(const DsparkWeights& weights, Layers& layers, const PlanShape& shape,
                             Arena& arena)
    : weights_(weights),
      layers_(layers),
      backend_(layers.backend),
      plan_(shape, nullptr, arena),
      confidence_(arena.take<float>(shape.max_rows)) {
  const Config& config = layers.config;
  const DsparkConfig& dspark = config.dspark;
  targets_ = backend_.allocate_activations(
      {config.hidden_size * static_cast<int>(dspark.target_layers.size())}, Scope::kOwner);
  context_ = backend_.allocate_activations({config.hidden_size}, Scope::kEveryone);
  markov_ =
      backend_.allocate_activations({dspark.markov_rank, 1, shape.max_chunks}, Scope::kEveryone);
  logits_ = backend_.allocate({config.vocab_size, 1, shape.max_chunks}, Scope::kHost);
  chunks_.reserve(shape.max_chunks);
  block_tokens_.assign(size_t{1} * shape.max_chunks * dspark.block_size, dspark.noise_token);
  head_rows_.reserve(block_tokens_.size());
  for (auto* list : {&jobs_, &tokens_}) list->reserve(shape.max_chunks);
}

void DsparkDrafter::note_layer(const Batch& batch, int layer) {
  const std::vector<int>& targets = layers_.config.dspark.target_layers;
  const auto target = std::ranges::find(targets, layer);
  if (target == targets.end()) return;
  const int width = layers_.config.hidden_size;
  const Buffer mean = targets_.cols(static_cast<int>(target - targets.begin()) * width, width);
  backend_.map_rows(batch, {{.in = layers_.streams, .mean_of_streams = true, .out = mean}});
}

// Rows that turn out to be rejected drafts are stored too; their positions are written again.
void DsparkDrafter::note_end(const Batch& batch) {
  backend_.map_rows(batch, {{.in = targets_, .out = targets_}});
  backend_.matmul(batch, {{weights_.main_proj, targets_, context_}});
  backend_.map_rows(batch, {{.in = context_, .norm = weights_.main_norm, .out = context_}});
  for (const LayerWeights& stage : weights_.stages) layers_.fill_window(batch, stage, context_);
}

void DsparkDrafter::draft(const StepPlan& trunk, std::span<const DraftJob> jobs,
                          DraftSampler& sampler) {
  const int block = layers_.config.dspark.block_size;
  jobs_.clear();
  for (int depth = block; depth > 0; --depth) {
    for (int index = 0; index < trunk.chunks; ++index) {
      if (jobs[index].depth == depth) jobs_.push_back(index);
    }
  }
  if (jobs_.empty()) return;

  chunks_.clear();
  tokens_.clear();
  for (const int32_t index : jobs_) {
    int32_t* tokens = &block_tokens_[chunks_.size() * block];
    tokens[0] = tokens_.emplace_back(jobs[index].tokens.back());
    chunks_.push_back({{tokens, tokens + block}, jobs[index].computed, trunk.tables_of(index)});
  }
  head_rows_.clear();
  for (int slot = 0; slot < block; ++slot) {
    for (size_t i = 0; i < jobs_.size() && jobs[jobs_[i]].depth > slot; ++i) {
      head_rows_.push_back(static_cast<int32_t>(i) * block + slot);
    }
  }

  plan_.build(chunks_, RowKind::kDsparkBlock);
  const Batch batch = backend_.begin(plan_);
  layers_.embed(batch, weights_.embedding);
  for (const LayerWeights& stage : weights_.stages) layers_.run_window_layer(batch, stage);
  layers_.run_head(batch, weights_.head_mix, weights_.head, head_rows_);
  sample_in_order(batch, jobs, sampler);
  if (!layers_.observer) return;
  layers_.observer({"confidence",
                    weights_.stages.back().number,
                    plan_,
                    {reinterpret_cast<const std::byte*>(confidence_), sizeof(float)},
                    sizeof(float),
                    {0, plan_.rows}});
}

void DsparkDrafter::sample_in_order(const Batch& batch, std::span<const DraftJob> jobs,
                                    DraftSampler& sampler) {
  for (int slot = 0, first = 0; first < static_cast<int>(head_rows_.size()); ++slot) {
    while (jobs[jobs_.back()].depth <= slot) jobs_.pop_back();
    tokens_.resize(jobs_.size());
    const Batch drafts = batch.with_rows(static_cast<int>(jobs_.size()));
    backend_.embed(drafts, weights_.markov_w1, tokens_, markov_);
    backend_.map_rows(drafts, {{.in = markov_, .out = markov_}});
    if (layers_.observer) estimate_confidence(drafts, first);
    backend_.matmul(drafts, {{weights_.markov_w2, markov_, logits_}});
    backend_.map_rows(drafts, {{.in = logits_, .plus = layers_.logits.from_row(first)}});
    sampler.sample(slot, jobs_, backend_.read(drafts, logits_).floats(), tokens_);
    first += drafts.rows;
  }
}

// The model defines this number but no rule for using it, so only an observer gets it. `first` is
// the drafts' first row in the head's buffers.
void DsparkDrafter::estimate_confidence(const Batch& drafts, int first) {
  const auto add_terms = [&](Buffer buffer, const float* projection) {
    const Rows<const float> rows = backend_.read(drafts, buffer).floats();
    for (int i = 0; i < drafts.rows; ++i) {
      float& sum = confidence_[head_rows_[first + i]];
      sum = std::inner_product(projection, projection + buffer.width, rows[i], sum);
    }
  };
  for (int i = 0; i < drafts.rows; ++i) confidence_[head_rows_[first + i]] = 0;
  add_terms(layers_.collapsed.from_row(first), weights_.confidence);
  add_terms(markov_, weights_.confidence + layers_.collapsed.width);
}

}  // namespace lockstep
