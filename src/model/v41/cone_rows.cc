#include "model/v41/cone_rows.h"

#include <algorithm>

namespace lockstep {

ConeRows::ConeRows(const Cone& cone, Backend& backend, const PlanShape& shape, Arena& arena)
    : cone_(cone), backend_(backend), narrowed_(shape, nullptr, arena) {
  chunks_.reserve(shape.max_chunks);
  places_.reserve(shape.max_rows);
}

int ConeRows::first_row(const StepPlan& whole, int chunk, int layer) const {
  const int start = whole.row_starts[chunk];
  const int skipped = cone_.first_input(layer, whole.aims[chunk]) - whole.positions[start];
  return std::clamp(start + skipped, start, whole.row_starts[chunk + 1]);
}

int ConeRows::count_rows(int layer) const {
  int rows = 0;
  for (int chunk = 0; chunk < whole_->chunks; ++chunk)
    rows += whole_->row_starts[chunk + 1] - first_row(*whole_, chunk, layer);
  return rows;
}

void ConeRows::build_plan(int layer) {
  const StepPlan& whole = *whole_;
  chunks_.clear();
  for (int chunk = 0; chunk < whole.chunks; ++chunk) {
    const int start = whole.row_starts[chunk];
    const int first = first_row(whole, chunk, layer);
    chunks_.push_back({.tokens = {whole.tokens + first, whole.tokens + whole.row_starts[chunk + 1]},
                       .first_position = whole.positions[start] + first - start,
                       .tables = whole.tables_of(chunk),
                       .aim = whole.aims[chunk]});
  }
  narrowed_.build(chunks_);
}

void ConeRows::begin(const StepPlan& whole) {
  whole_ = &whole;
  if (count_rows(0) == whole.rows) {
    batch_ = backend_.begin(whole);
  } else {
    build_plan(0);
    batch_ = narrowed_.rows > 0 ? backend_.begin(narrowed_) : Batch{};
  }
}

// A chunk's rows are counted from its end, which never moves.
int ConeRows::place_of(int row) const {
  const int next_chunk = whole_->chunk_of_row[row] + 1;
  return batch_.plan->row_starts[next_chunk] - (whole_->row_starts[next_chunk] - row);
}

bool ConeRows::narrow_for(int layer, List<Buffer> carried) {
  const int rows = count_rows(layer);
  if (rows == batch_.rows) return false;
  if (rows == 0) {
    batch_ = {};
    return true;
  }
  places_.clear();
  for (int chunk = 0; chunk < whole_->chunks; ++chunk) {
    for (int row = first_row(*whole_, chunk, layer); row < whole_->row_starts[chunk + 1]; ++row)
      places_.push_back(place_of(row));
  }
  backend_.gather(batch_, carried);
  build_plan(layer);
  batch_ = backend_.keep_rows(narrowed_, places_, carried);
  return true;
}

std::span<const int32_t> ConeRows::places_of(std::span<const int32_t> rows) {
  places_.clear();
  for (const int32_t row : rows) places_.push_back(place_of(row));
  return places_;
}

}  // namespace lockstep
