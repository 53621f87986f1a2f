#include "model/output_path.h"

namespace lockstep {

OutputPath::OutputPath(const Config& config, const Sharding& sharding, Scratch& scratch)
    : subtrees_(config.output_groups / sharding.subtree_groups),
      groups_(scratch.activations(config.output_rank, config.output_groups)),
      partials_(scratch.rows<float>(subtrees_ * config.hidden_size)) {}

Rows<float> OutputPath::run(const Pass& pass, const AttentionWeights& weights,
                            const Activations& heads) const {
  const int rows = pass.plan.rows;
  const int width = pass.config.hidden_size;
  const Range own = pass.own(pass.sharding.groups);
  const auto quantize = [&](const Activations& x, Range of_rows, Range groups) {
    pass.for_rows(of_rows, [&](int row) {
      for (int group = groups.begin; group < groups.end; ++group)
        x.quantize(pass.kernels, row, group);
    });
  };

  quantize(heads, pass.own_rows(), pass.by_rows() ? Range{0, pass.config.output_groups} : own);
  const int cols = pass.config.output_groups * heads.segment_cols;
  pass.move(heads, {pass.owners, Split::everyone(cols)},
            {pass.all_rows(), Split::divided(cols, heads.segment_cols)});
  pass.finish();

  for (int i = 0; i < own.size(); ++i) {
    pass.products.add({&weights.wo_a[i], heads.from(0, own.begin + i), groups_.values, rows});
  }
  pass.finish();
  quantize(groups_, {0, rows}, own);

  const int step = pass.sharding.subtree_groups;
  for (int group = own.begin; group < own.end; group += step) {
    pass.products.add({&weights.wo_b[(group - own.begin) / step], groups_.from(0, group),
                       partials_.from(0, group / step * width), rows});
  }
  pass.move(partials_, {pass.all_rows(), Split::divided(subtrees_ * width, width)},
            {pass.owners, Split::everyone(subtrees_ * width)});
  pass.finish();
  if (subtrees_ > 1) {
    pass.for_own_rows(
        [&](int row) { add_in_tree(pass.kernels, partials_[row], subtrees_, width); });
  }
  return partials_;
}

}  // namespace lockstep
