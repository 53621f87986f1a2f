#pragma once

#include "model/compressor.h"

namespace lockstep {

// How many entries of a ratio exist once `position` has been fed to the compressor.
constexpr int entries_at(int position, int ratio) { return (position + 1) / ratio; }

// Chooses the entries that each row of a ratio-4 layer attends to.
class Indexer {
 public:
  Indexer(const Config& config, Scratch& scratch);

  const Compressor& compressor() const { return compressor_; }

  // Adds the products that make the queries, unless every row takes all its entries.
  void add_products(const Pass& pass, const LayerWeights& layer, const Activations& x,
                    const Activations& q_latent) const;
  // Each row's min(index_topk, entries) choices, ascending, padded with -1. Needs those products
  // and the step's keys.
  Rows<int32_t> choose(const Pass& pass, const LayerWeights& layer) const;

 private:
  void finish_query(const Pass& pass, int row, int head) const;
  // `scores` starts at the first of `rows`.
  void score_rows(const Pass& pass, const LayerWeights& layer, Range rows,
                  Rows<float> scores) const;
  void select(const Pass& pass, Range rows, Rows<float> scores) const;
  void score(const Pass& pass, const LayerWeights& layer, int row, int first_block, int end_block,
             float* scores) const;

  Compressor compressor_;
  Rows<float> queries_;
  Rows<IndexQuery> rounded_queries_;
  Rows<float> head_weights_;
  Rows<int32_t> chosen_;
  // Rows are scored in waves that fit here, so that scratch does not grow with rows times context.
  size_t score_capacity_;
  float* scores_;
  float* maxima_;  // of the scores' blocks
  Rows<float> selection_work_;
  Rows<int32_t> selected_blocks_;
};

}  // namespace lockstep
