#pragma once

#include <functional>
#include <string_view>

#include "cache/step_plan.h"
#include "model/kv_cache.h"
#include "model/matmul_queue.h"
#include "model/weights.h"
#include "parallel/exchange.h"

namespace lockstep {

// One operation's result, with a row for each row of the plan.
struct Observation {
  std::string_view operation;
  int layer;
  const StepPlan& plan;
  Rows<const std::byte> rows;
  size_t row_bytes;
  Range valid;  // the rows that this rank has: all, with one rank
};
using Observer = std::function<void(const Observation&)>;

// What the operations on one batch of rows share.
//
// Between ranks a batch has one of two layouts, which give the same bits. A large one is split by
// rows: each row has an owner, which holds its streams and attends for it with all heads. In a
// small one every rank owns every row, and attends with its own heads.
struct Pass {
  enum class Audience { kOwner, kEveryone };

  const Config& config;
  const CpuContext& machine;
  const Kernels& kernels;
  const StepPlan& plan;
  const KvCache& cache;
  MatmulQueue& products;
  Exchange& exchange;
  const Sharding& sharding;
  const Observer& observer;
  Rows<Rotation> rotations;  // of each row's position: window-only layers', then compressed ones'
  Split owners;              // of the rows

  bool by_rows() const { return owners.kind == Split::kDivided; }
  Range own(const Split& split) const { return split.of(sharding.place); }
  Range own_rows() const { return own(owners); }
  Split all_rows() const { return Split::everyone(plan.rows); }

  const Rotation& rotation(int ratio, int row) const { return rotations[row][ratio > 0 ? 1 : 0]; }

  // Names what follows, for a timeline.
  void enter(std::string_view operation, const LayerWeights& layer) const {
    machine.pool.enter(operation, layer.number);
  }

  // Calls body(row) in parallel: for a range, for the rows that this rank owns, or for all.
  template <typename Body>
  void for_rows(Range rows, const Body& body) const {
    machine.pool.run(rows.size(), [&](int index, int /*thread*/) { body(rows.begin + index); });
  }
  template <typename Body>
  void for_own_rows(const Body& body) const {
    for_rows(own_rows(), body);
  }
  template <typename Body>
  void for_all_rows(const Body& body) const {
    for_rows({0, plan.rows}, body);
  }

  // The methods from here to finish() only note what is to be done.

  // A whole matrix times this rank's own rows, for its own use.
  void multiply_own(const Matrix& weights, const Activations& x, Rows<float> output) const {
    const Range rows = own_rows();
    products.add({&weights, x.from(rows.begin), output.from(rows.begin), rows.size()});
  }
  // A whole matrix times all rows, with the work shared between the ranks.
  void project(const Matrix& weights, const Activations& x, Rows<float> output,
               Audience audience) const;
  // This rank's share of a matrix's outputs, for rows that every rank has, sent to those who want
  // them. The rank need hold no more of the matrix than that share.
  void project_sharded(const Matrix& weights, const Activations& x, Rows<float> output, int rows,
                       const Split& wanted) const;

  template <typename T>
  void move(Rows<T> buffer, const Region& have, const Region& want) const {
    exchange.add(buffer.data, buffer.stride, have, want);
  }
  // From the owners to everyone.
  template <typename T>
  void share_rows(Rows<T> buffer, int width) const {
    move(buffer, {owners, Split::everyone(width)}, {all_rows(), Split::everyone(width)});
  }
  // Moves a product's input in the form that it is read in. Columns may be divided only between
  // blocks.
  void move(const Activations& x, const Region& have, const Region& want) const;

  // Calls body(tile) over `whole`, once the products since the last call have filled a unit of its
  // columns, and all moves are done. The body is copied, so it must capture its locals by value.
  template <typename Body>
  void then(Tile whole, int unit, const Body& body) const {
    products.then(whole, unit, TileWork(body));
  }
  // The same with body(row, cols).
  template <typename Body>
  void then_each_row(Tile whole, int unit, const Body& body) const {
    then(whole, unit, [body](Tile tile) {
      for (int row = tile.rows.begin; row < tile.rows.end; ++row) body(row, tile.cols);
    });
  }

  // Runs the products, one collective, and the epilogues.
  void finish() const {
    products.run_products(machine, !exchange.pending());
    exchange.run(machine.pool);
    products.run_epilogues(machine);
  }

  // out = weights * rms(x); `weights` may be null.
  void normalize(const float* x, const float* weights, int n, float* out) const {
    kernels.scale(x, kernels.inverse_rms(x, n, config.norm_eps), weights, n, out);
  }

  template <typename T>
  void observe(std::string_view operation, int layer, Rows<T> rows, int width) const {
    if (!observer) return;
    const auto* data = reinterpret_cast<const std::byte*>(rows.data);
    observer(
        {operation, layer, plan, {data, rows.stride * sizeof(T)}, width * sizeof(T), own_rows()});
  }
};

}  // namespace lockstep
