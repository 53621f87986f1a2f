#pragma once

#include <functional>
#include <string_view>

#include "cache/step_plan.h"
#include "checkpoint/config.h"
#include "model/kv_cache.h"
#include "model/products.h"

namespace lockstep {

// One operation's result, with a row for each row of the plan.
struct Observation {
  std::string_view operation;
  int layer;
  const StepPlan& plan;
  Rows<const std::byte> rows;
  size_t row_bytes;
};
using Observer = std::function<void(const Observation&)>;

// What the operations on one batch of rows share.
struct Pass {
  const Config& config;
  const Machine& machine;
  const Kernels& kernels;
  const StepPlan& plan;
  const KvCache& cache;
  Products& products;
  const Observer& observer;
  Rows<Rotation> rotations;  // of each row's position: window-only layers', then compressed ones'

  const Rotation& rotation(int ratio, int row) const { return rotations[row][ratio > 0 ? 1 : 0]; }

  // Calls body(row) for every row, in parallel.
  template <typename Body>
  void for_each_row(const Body& body) const {
    machine.pool.run(plan.rows, [&](int row, int /*thread*/) { body(row); });
  }

  // out = weights * rms(x); `weights` may be null.
  void normalize(const float* x, const float* weights, int n, float* out) const {
    kernels.scale(x, kernels.inverse_rms(x, n, config.norm_eps), weights, n, out);
  }

  template <typename T>
  void observe(std::string_view operation, int layer, Rows<T> rows, int width) const {
    if (!observer) return;
    const auto* data = reinterpret_cast<const std::byte*>(rows.data);
    observer({operation, layer, plan, {data, rows.stride * sizeof(T)}, width * sizeof(T)});
  }
};

}  // namespace lockstep
