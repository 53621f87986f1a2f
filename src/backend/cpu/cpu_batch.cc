#include "backend/cpu/cpu_batch.h"

namespace lockstep {

void CpuBatch::project(const Matrix& matrix, const CpuActivations& x, Rows<float> output,
                       Scope scope) const {
  if (by_rows()) {
    multiply_own(matrix, x, output);
    if (scope != Scope::kOwner) share_rows(output, matrix.rows);
  } else {
    project_sharded(matrix, x, output, rows, Split::everyone(matrix.rows));
  }
}

void CpuBatch::project_sharded(const Matrix& matrix, const CpuActivations& x, Rows<float> output,
                               int count, const Split& wanted) const {
  const Split outputs = Sharding::outputs(wanted.count);
  matmuls.add({&matrix, x, output, count, nullptr, own(outputs)});
  move(output, {Split::everyone(count), outputs}, {Split::everyone(count), wanted});
}

void CpuBatch::move(const CpuActivations& x, const Region& have, const Region& want) const {
  if (x.blocks.data == nullptr) return move(x.values, have, want);
  const auto in_blocks = [&](Region region) {
    region.cols.count = x.blocks_in(region.cols.count);
    region.cols.unit = x.blocks_in(region.cols.unit);
    return region;
  };
  move(x.blocks, in_blocks(have), in_blocks(want));
}

}  // namespace lockstep
