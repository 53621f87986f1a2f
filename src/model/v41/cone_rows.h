#pragma once

#include <vector>

#include "backend/backend.h"

namespace lockstep {

// The rows of a step that are still within the cone. Each chunk loses rows from its start as the
// step goes up the layers.
class ConeRows {
 public:
  ConeRows(const Cone& cone, Backend& backend, const PlanShape& shape, Arena& arena);

  // The first of a chunk's rows in the whole plan whose input `layer` needs; its end for none.
  int first_row(const StepPlan& whole, int chunk, int layer) const;

  // With the rows that layer 0 needs. `whole` must outlive the step.
  void begin(const StepPlan& whole);
  // Drops the rows whose input `layer` does not need, and moves the others up in `carried`. Returns
  // whether any was dropped.
  bool narrow_for(int layer, List<Buffer> carried);

  // It may have no rows, and then takes no operation.
  const Batch& batch() const { return batch_; }
  // Where some rows of the whole plan are now. They must be within the cone.
  std::span<const int32_t> places_of(std::span<const int32_t> rows);

 private:
  int count_rows(int layer) const;
  void build_plan(int layer);
  int place_of(int row) const;

  const Cone cone_;
  Backend& backend_;
  StepPlan narrowed_;  // has every chunk of the whole plan, though some may be empty
  const StepPlan* whole_ = nullptr;
  Batch batch_;
  std::vector<Chunk> chunks_;
  std::vector<int32_t> places_;
};

}  // namespace lockstep
