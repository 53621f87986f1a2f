#pragma once

#include <vector>

#include "model/layers.h"
#include "model/model.h"
#include "model/v41/cone_rows.h"

namespace lockstep {

struct EngramWeights {
  int table;
  Weight wkv;
  Vector q_weight;
  Vector k_weight;
};

// Adds the rows of a token's n-grams to its streams. Which rows they are depends on the ids alone,
// so those of every table are asked for before a step's first layer, and arrive while it runs.
class EngramStage final : private RowSource {
 public:
  EngramStage(const ModelWeights& weights, Layers& layers, const ModelWeights::Setting& setting);

  // For the rows that the cone will bring to each table's layer.
  void fetch(const StepPlan& whole, const ConeRows& cone);
  void add(const Batch& batch, const EngramWeights& weights);

  EngramCounters counters() const { return rows_.counters(); }

 private:
  void write_row(int row, float* out) const override;

  const EngramConfig& config_;
  const std::optional<EngramHash>& hash_;
  Layers& layers_;
  const EngramTables on_disk_;
  EngramRows rows_;
  Activations joined_;  // a token's rows, side by side
  Buffer keys_and_value_;
  std::vector<uint32_t> columns_;
  std::vector<EngramRowId> ids_;  // [table, token, column]
  std::vector<int> first_ids_;    // by table
  int first_id_ = 0;              // of the table that is being added
};

}  // namespace lockstep
