#include "cache/step_plan.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace lockstep {

StepPlan::StepPlan(const PlanShape& plan_shape, const int32_t* hash_routes, Arena& arena)
    : shape(plan_shape), hash_routes_(hash_routes) {
  row_starts = arena.take<int32_t>(shape.max_chunks + 1);
  for (const PageKind kind : kPageKinds) {
    table_starts[kind] = arena.take<int32_t>(shape.max_chunks + 1);
    first_pages[kind] = arena.take<int32_t>(shape.max_chunks);
    pages[kind] = arena.take<int32_t>(shape.max_table_pages[kind]);
  }
  for (int32_t** per_row :
       {&tokens, &positions, &chunk_of_row, &window_firsts, &window_lasts, &window_slots,
        &short_state_slots, &long_state_slots, &short_entry_slots, &long_entry_slots}) {
    *per_row = arena.take<int32_t>(shape.max_rows);
  }
  hash_experts =
      arena.take<int32_t>(size_t{1} * shape.hash_layers * shape.max_rows * shape.experts_per_token);
}

void StepPlan::build(std::span<const Chunk> sources, RowKind kind) {
  chunks = static_cast<int>(sources.size());
  if (chunks > shape.max_chunks) throw std::logic_error("a step has too many sequences");
  copy_tables(sources);
  lay_out_rows(sources);
  bound_windows(kind);
  map_tokens(kWindowPages, window_slots);
  if (kind != RowKind::kTrunk) return;
  map_tokens(kShortStatePages, short_state_slots);
  map_tokens(kLongStatePages, long_state_slots);
  map_entries(kGroupTokens, short_entry_slots);
  map_entries(kPageTokens, long_entry_slots);
  gather_hash_experts();
}

PerKind<BlockTableView> StepPlan::tables_of(int chunk) const {
  PerKind<BlockTableView> views;
  for (const PageKind kind : kPageKinds) {
    const int32_t* starts = table_starts[kind] + chunk;
    views[kind] = {first_pages[kind][chunk], {pages[kind] + starts[0], pages[kind] + starts[1]}};
  }
  return views;
}

void StepPlan::copy_tables(std::span<const Chunk> sources) {
  for (const PageKind kind : kPageKinds) {
    int32_t* starts = table_starts[kind];
    starts[0] = 0;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const BlockTableView& table = sources[chunk].tables[kind];
      starts[chunk + 1] = starts[chunk] + static_cast<int32_t>(table.pages.size());
      if (starts[chunk + 1] > shape.max_table_pages[kind]) {
        throw std::logic_error("a step has too many pages");
      }
      first_pages[kind][chunk] = table.first;
      std::copy(table.pages.begin(), table.pages.end(), pages[kind] + starts[chunk]);
    }
  }
}

void StepPlan::lay_out_rows(std::span<const Chunk> sources) {
  rows = row_starts[0] = 0;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Chunk& source = sources[chunk];
    const int end = rows + static_cast<int>(source.tokens.size());
    if (end > shape.max_rows) throw std::logic_error("a step has too many rows");
    std::copy(source.tokens.begin(), source.tokens.end(), tokens + rows);
    std::iota(positions + rows, positions + end, source.first_position);
    std::fill(chunk_of_row + rows, chunk_of_row + end, chunk);
    rows = row_starts[chunk + 1] = end;
  }
}

void StepPlan::bound_windows(RowKind kind) {
  const int earliest = kind == RowKind::kMtp ? 1 : 0;
  for (int row = 0; row < rows; ++row) {
    if (kind == RowKind::kDsparkBlock) {
      const int32_t* starts = row_starts + chunk_of_row[row];
      window_firsts[row] = std::max(0, positions[starts[0]] - shape.window);
      window_lasts[row] = positions[starts[1] - 1];
    } else {
      window_firsts[row] = std::max(earliest, positions[row] - shape.window + 1);
      window_lasts[row] = positions[row];
    }
  }
}

void StepPlan::map_tokens(PageKind kind, int32_t* slots) const {
  for (int row = 0; row < rows; ++row)
    slots[row] = token_slot(kind, chunk_of_row[row], positions[row]);
}

void StepPlan::map_entries(int ratio, int32_t* slots) const {
  for (int row = 0; row < rows; ++row) {
    const bool completes = (positions[row] + 1) % ratio == 0;
    slots[row] = completes ? entry_slot(ratio, chunk_of_row[row], positions[row] / ratio) : kNoSlot;
  }
}

void StepPlan::gather_hash_experts() const {
  const size_t top_k = shape.experts_per_token;
  for (size_t layer = 0; layer < static_cast<size_t>(shape.hash_layers); ++layer) {
    const int32_t* routes = hash_routes_ + layer * shape.vocab_size * top_k;
    int32_t* gathered = hash_experts + layer * shape.max_rows * top_k;
    for (int row = 0; row < rows; ++row) {
      std::copy_n(routes + tokens[row] * top_k, top_k, gathered + row * top_k);
    }
  }
}

}  // namespace lockstep
