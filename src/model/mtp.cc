#include "model/mtp.h"

#include <algorithm>

namespace lockstep {

MtpDrafter::MtpDrafter(Layers& layers, const PlanShape& shape, Scratch& scratch)
    : layers_(layers), plan_(shape, nullptr, scratch.arena()) {
  const int width = layers.weights.config.hidden_size;
  embedded_ = scratch.activations(width);
  previous_ = scratch.activations(width, 1, kStreams);
  from_token_ = scratch.rows<float>(width);
  from_streams_ = scratch.rows<float>(width, kStreams);
  chunks_.reserve(shape.max_chunks);
  for (auto* list : {&jobs_, &rows_, &tokens_}) list->reserve(shape.max_chunks);
}

void MtpDrafter::note_end(const Pass& pass) {
  pass.for_all_rows([&](int row) {
    std::copy_n(
        layers_.residual.streams()[row], kStreams * pass.config.hidden_size,
        pass.cache.floats(pass.cache.layout().trunk_streams, pass.plan.short_state_slots[row]));
  });
}

template <typename Previous>
void MtpDrafter::join_inputs(const Pass& pass, const Previous& previous) {
  const MtpWeights& weights = layers_.weights.mtp;
  const int width = pass.config.hidden_size;
  pass.for_all_rows([&](int row) {
    float* embedded = embedded_.values[row];
    layers_.weights.embedding.read(pass.kernels, pass.plan.tokens[row], embedded);
    pass.normalize(embedded, weights.enorm, width, embedded);
    embedded_.quantize(pass.kernels, row);
    for (int i = 0; i < kStreams; ++i) {
      pass.normalize(previous(row) + i * width, weights.hnorm, width,
                     previous_.values[kStreams * row + i]);
      previous_.quantize(pass.kernels, kStreams * row + i);
    }
  });
  pass.project_sharded(weights.e_proj, embedded_, from_token_, pass.plan.rows,
                       Split::everyone(width));
  pass.project_sharded(weights.h_proj, previous_, from_streams_, kStreams * pass.plan.rows,
                       Split::everyone(width));
  pass.finish();
  pass.for_all_rows([&](int row) {
    for (int i = 0; i < kStreams; ++i) {
      pass.kernels.add(from_token_[row], from_streams_[kStreams * row + i], width,
                       layers_.residual.streams()[row] + i * width);
    }
  });
}

// Fills the block's window for the accepted tokens, and leaves the input of each first draft in the
// streams. A sequence that does not draft waits for a whole group, since the trunk's streams are
// kept that long; this makes an idle drafter nearly free.
void MtpDrafter::take_in(const StepPlan& trunk, std::span<const DraftJob> jobs) {
  chunks_.clear();
  for (auto* list : {&jobs_, &rows_, &tokens_}) list->clear();
  int rows = 0;
  for (int index = 0; index < trunk.chunks; ++index) {
    const DraftJob& job = jobs[index];
    const int group = trunk.positions[trunk.row_starts[index]] / kGroupTokens * kGroupTokens;
    if (job.depth == 0 && job.computed < group + kGroupTokens) continue;
    const int first = std::max(1, group);
    const int count = job.computed - first + (job.depth > 0 ? 1 : 0);
    chunks_.push_back({job.tokens.subspan(first, count), first, trunk.tables_of(index)});
    rows += count;
    if (job.depth == 0) continue;
    jobs_.push_back(index);
    rows_.push_back(rows - 1);
    tokens_.push_back(job.tokens.back());
  }
  if (chunks_.empty()) return;

  plan_.build(chunks_, RowKind::kMtp);
  const Pass pass = layers_.begin(plan_);
  join_inputs(pass, [&](int row) {
    const int32_t slot =
        plan_.token_slot(kShortStatePages, plan_.chunk_of_row[row], plan_.positions[row] - 1);
    return pass.cache.floats(pass.cache.layout().trunk_streams, slot);
  });
  const LayerWeights& block = layers_.weights.layers.back();
  layers_.attention.fill_window(pass, block,
                                layers_.residual.read(pass, block, block.attention_mix));
}

void MtpDrafter::draft(const StepPlan& trunk, std::span<const DraftJob> jobs,
                       DraftSampler& sampler) {
  const Weights& weights = layers_.weights;
  const Rows<float> streams = layers_.residual.streams();
  take_in(trunk, jobs);
  for (int index = 0;; ++index) {
    // Moves the sequences that go on to the first rows.
    chunks_.clear();
    int kept = 0;
    for (size_t i = 0; i < jobs_.size(); ++i) {
      if (jobs[jobs_[i]].depth <= index) continue;
      if (rows_[i] != kept)
        std::copy_n(streams[rows_[i]], kStreams * weights.config.hidden_size, streams[kept]);
      jobs_[kept] = jobs_[i];
      tokens_[kept] = tokens_[i];
      rows_[kept] = kept;
      chunks_.push_back(
          {{&tokens_[kept], 1}, jobs[jobs_[kept]].computed + index, trunk.tables_of(jobs_[kept])});
      ++kept;
    }
    if (kept == 0) return;
    for (auto* list : {&jobs_, &rows_, &tokens_}) list->resize(kept);

    plan_.build(chunks_, RowKind::kMtp);
    const Pass pass = layers_.begin(plan_);
    if (index > 0) join_inputs(pass, [&](int row) { return streams[row]; });
    layers_.run(pass, weights.layers.back());
    sampler.sample(index, jobs_,
                   layers_.head.run(pass, weights.drafter_head_mix, weights.head, streams, rows_),
                   tokens_);
  }
}

}  // namespace lockstep
