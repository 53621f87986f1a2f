#include "backend/cpu/matmul/matmul.h"

namespace lockstep {
namespace {

// The result reaches whoever its buffer's scope names.
void add_matmul(const CpuBatch& batch, const Matmul& matmul) {
  const Matrix& matrix = batch.weights[matmul.weight];
  const CpuActivations in = batch.buffers.activations(matmul.in);
  const Rows<float> out = batch.buffers.floats(matmul.out);
  const Scope scope = batch.buffers[matmul.out].scope;
  if (batch.weights.shard_of(matmul.weight) == Use::kWhole)
    return batch.project(matrix, in, out, scope);
  const int width = matmul.out.width;
  batch.project_sharded(matrix, in, out, batch.rows * batch.buffers.parts(matmul.in),
                        scope == Scope::kHost ? Split::leader(width) : Split::everyone(width));
}

void add(const CpuBatch& batch, const Matmul& matmul, std::monostate /*none*/) {
  add_matmul(batch, matmul);
}

void add(const CpuBatch& batch, const Matmul& matmul, const Divide& then) {
  add_matmul(batch, matmul);
  const Rows<float> out = batch.buffers.floats(matmul.out);
  const int width = matmul.out.width;
  batch.then_each_row({batch.own_rows(), {0, width}}, width, [out, then](int row, Range all) {
    for (int col = 0; col < all.end; ++col) out[row][col] /= then.divisor;
  });
}

// A rank makes only the queries with which it will attend, so nothing moves.
void add(const CpuBatch& batch, const Matmul& matmul, const HeadEpilogue& then) {
  const int dims = batch.config.head_dim;
  const Range cols = {batch.own_heads().begin * dims, batch.own_heads().end * dims};
  const Rows<float> out = batch.buffers.floats(matmul.out);
  batch.multiply_own(batch.weights[matmul.weight], batch.buffers.activations(matmul.in), out, cols);
  batch.then_each_row({batch.own_rows(), cols}, dims, [out, then, &batch](int row, Range head) {
    float* query = out[row] + head.begin;
    if (then.rms) batch.normalize(query, nullptr, head.size(), query);
    batch.rotate(query, head.size(), then.rope, row);
  });
}

void add(const CpuBatch& batch, const Matmul& matmul, const IndexQueryEpilogue& then) {
  add_matmul(batch, matmul);
  const Buffers::Storage* out = &batch.buffers[matmul.out];
  batch.then_each_row({batch.own_rows(), {0, matmul.out.width}}, kIndexDims,
                      [out, then, &batch](int row, Range head) {
                        float* query = out->rows.values[row] + head.begin;
                        batch.rotate(query, kIndexDims, then.rope, row);
                        if (then.hadamard) batch.kernels.hadamard(query);
                        if (then.key_format == WeightFormat::kFp4)
                          batch.kernels.round_index_query(
                              query, out->index_queries[row] + head.begin / kIndexDims);
                      });
}

}  // namespace

void run_matmuls(const CpuBatch& batch, List<Matmul> matmuls) {
  // An epilogue waits for every matmul since the last one, so those without go last.
  for (const bool plain : {false, true}) {
    for (const Matmul& matmul : matmuls) {
      if (std::holds_alternative<std::monostate>(matmul.then) != plain) continue;
      std::visit([&](const auto& then) { add(batch, matmul, then); }, matmul.then);
    }
  }
  batch.finish();
}

}  // namespace lockstep
