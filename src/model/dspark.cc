#include "model/dspark.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

DsparkDrafter::DsparkDrafter(Layers& layers, const PlanShape& shape, Scratch& scratch)
    : layers_(layers), plan_(shape, nullptr, scratch.arena()) {
  const Config& config = layers.weights.config;
  const DsparkConfig& dspark = config.dspark;
  targets_ =
      scratch.activations(config.hidden_size * static_cast<int>(dspark.target_layers.size()));
  context_ = scratch.activations(config.hidden_size);
  markov_ = scratch.activations(dspark.markov_rank, 1, 1, shape.max_chunks);
  logits_ = scratch.rows<float>(config.vocab_size, 1, shape.max_chunks);
  confidence_ = scratch.rows<float>(1);
  chunks_.reserve(shape.max_chunks);
  block_tokens_.assign(size_t{1} * shape.max_chunks * dspark.block_size, dspark.noise_token);
  head_rows_.reserve(block_tokens_.size());
  for (auto* list : {&jobs_, &tokens_}) list->reserve(shape.max_chunks);
}

std::span<const LayerWeights> DsparkDrafter::stages() const {
  return std::span(layers_.weights.layers).subspan(layers_.weights.config.layers);
}

void DsparkDrafter::note_layer(const Pass& pass, int layer) {
  constexpr float kMean[kStreams] = {0.25F, 0.25F, 0.25F, 0.25F};
  const int width = pass.config.hidden_size;
  const std::vector<int>& targets = pass.config.dspark.target_layers;
  const auto target = std::find(targets.begin(), targets.end(), layer);
  if (target != targets.end()) {
    pass.for_own_rows([&](int row) {
      collapse_streams(pass.kernels, layers_.residual.streams()[row], kMean, width,
                       targets_.values[row] + (target - targets.begin()) * width);
    });
  }
  if (layer + 1 == pass.config.layers) pass.share_rows(targets_.values, targets_.k_slice_cols);
}

// Rows that turn out to be rejected drafts are stored too; their positions are written again.
void DsparkDrafter::note_end(const Pass& pass) {
  const DsparkWeights& weights = layers_.weights.dspark;
  pass.for_all_rows([&](int row) { targets_.quantize(pass.kernels, row); });
  pass.project_sharded(weights.main_proj, targets_, context_.values, pass.plan.rows,
                       Split::everyone(pass.config.hidden_size));
  pass.finish();
  pass.for_all_rows([&](int row) {
    float* context = context_.values[row];
    pass.normalize(context, weights.main_norm, pass.config.hidden_size, context);
    context_.quantize(pass.kernels, row);
  });
  for (const LayerWeights& stage : stages()) layers_.attention.fill_window(pass, stage, context_);
}

void DsparkDrafter::draft(const StepPlan& trunk, std::span<const DraftJob> jobs,
                          DraftSampler& sampler) {
  const Weights& weights = layers_.weights;
  const int block = weights.config.dspark.block_size;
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
  const Pass pass = layers_.begin(plan_);
  layers_.residual.start(pass, weights.embedding);
  for (const LayerWeights& stage : stages()) layers_.run(pass, stage);
  const Rows<float> base = layers_.head.run(pass, weights.drafter_head_mix, weights.head,
                                            layers_.residual.streams(), head_rows_);
  sample_in_order(pass, jobs, base, sampler);
  pass.observe("confidence", stages().back().number, confidence_, 1);
}

void DsparkDrafter::sample_in_order(const Pass& pass, std::span<const DraftJob> jobs,
                                    Rows<float> base, DraftSampler& sampler) {
  const DsparkWeights& weights = layers_.weights.dspark;
  for (int slot = 0, first = 0; first < static_cast<int>(head_rows_.size()); ++slot) {
    while (jobs[jobs_.back()].depth <= slot) jobs_.pop_back();
    const int count = static_cast<int>(jobs_.size());
    tokens_.resize(count);
    for (int i = 0; i < count; ++i) {
      weights.markov_w1.read(pass.kernels, tokens_[i], markov_.values[i]);
      markov_.quantize(pass.kernels, i);
      if (pass.observer)
        observe_confidence(pass, first + i, head_rows_[first + i], markov_.values[i]);
    }
    pass.project_sharded(weights.markov_w2, markov_, logits_, count,
                         Split::leader(pass.config.vocab_size));
    pass.finish();
    for (int i = 0; i < count; ++i) {
      pass.kernels.add(base[first + i], logits_[i], round_up(pass.config.vocab_size, kLanes),
                       logits_[i]);
    }
    sampler.sample(slot, jobs_, logits_, tokens_);
    first += count;
  }
}

// The model defines this number but no rule for using it, so only an observer gets it.
void DsparkDrafter::observe_confidence(const Pass& pass, int head_row, int plan_row,
                                       const float* markov) const {
  const float* projection = layers_.weights.dspark.confidence;
  const float* middle = projection + pass.config.hidden_size;
  const float from_streams =
      std::inner_product(projection, middle, layers_.head.collapsed()[head_row], 0.0F);
  *confidence_[plan_row] =
      std::inner_product(middle, middle + pass.config.dspark.markov_rank, markov, from_streams);
}

}  // namespace lockstep
