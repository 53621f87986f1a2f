#include "model/pass.h"

namespace lockstep {

void Pass::project(const Matrix& weights, const Activations& x, Rows<float> output,
                   Audience audience) const {
  if (by_rows()) {
    multiply_own(weights, x, output);
    if (audience == Audience::kEveryone) share_rows(output, weights.rows);
  } else {
    project_sharded(weights, x, output, plan.rows, Split::everyone(weights.rows));
  }
}

void Pass::project_sharded(const Matrix& weights, const Activations& x, Rows<float> output,
                           int rows, const Split& wanted) const {
  const Split outputs = Sharding::outputs(wanted.count);
  products.add({&weights, x, output, rows, nullptr, own(outputs)});
  move(output, {Split::everyone(rows), outputs}, {Split::everyone(rows), wanted});
}

void Pass::move(const Activations& x, const Region& have, const Region& want) const {
  if (x.blocks.data == nullptr) return move(x.values, have, want);
  const auto in_blocks = [&](Region region) {
    region.cols.count = x.blocks_in(region.cols.count);
    region.cols.unit = x.blocks_in(region.cols.unit);
    return region;
  };
  move(x.blocks, in_blocks(have), in_blocks(want));
}

}  // namespace lockstep
