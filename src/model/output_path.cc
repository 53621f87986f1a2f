#include "model/output_path.h"

namespace lockstep {

OutputPath::OutputPath(const Config& config, const Sharding& sharding, Scratch& scratch)
    : subtrees_(config.output_groups / sharding.subtree_groups),
      groups_(scratch.activations(config.output_rank, config.output_groups)),
      partials_(scratch.rows<float>(subtrees_ * config.hidden_size)) {}

Rows<float> OutputPath::run(const Pass& pass, const AttentionWeights& weights,
                            const Activations& heads,
                            const HyperConnections::Writer& writer) const {
  const int rows = pass.plan.rows;
  const int width = pass.config.hidden_size;
  const Range own = pass.own(pass.sharding.groups);
  const int cols = pass.config.output_groups * heads.k_slice_cols;
  pass.move(heads, {pass.owners, Split::everyone(cols)},
            {pass.all_rows(), Split::divided(cols, heads.k_slice_cols)});
  pass.finish();

  for (int i = 0; i < own.size(); ++i) {
    pass.products.add({&weights.wo_a[i], heads.from(0, own.begin + i), groups_.values, rows});
  }
  const int rank = pass.config.output_rank;
  pass.then_each_row({{0, rows}, {own.begin * rank, own.end * rank}}, block_unit(rank),
                     [this, &pass](int row, Range unit) {
                       groups_.quantize_cols(pass.kernels, row, unit.begin, unit.size());
                     });
  pass.finish();

  const int step = pass.sharding.subtree_groups;
  for (int group = own.begin; group < own.end; group += step) {
    pass.products.add({&weights.wo_b[(group - own.begin) / step], groups_.from(0, group),
                       partials_.from(0, group / step * width), rows});
  }
  pass.move(partials_, {pass.all_rows(), Split::divided(subtrees_ * width, width)},
            {pass.owners, Split::everyone(subtrees_ * width)});
  pass.then({pass.own_rows(), {0, width}}, block_unit(width),
            [this, width, &pass, &writer](Tile tile) {
              for (int row = tile.rows.begin; row < tile.rows.end; ++row)
                add_in_tree(pass.kernels, partials_[row] + tile.cols.begin, width, subtrees_,
                            tile.cols.size());
              writer.write(pass, partials_, tile);
            });
  pass.finish();
  return partials_;
}

}  // namespace lockstep
