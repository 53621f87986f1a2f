#pragma once

#include <cstdint>
#include <span>

#include "base/arena.h"
#include "cache/pages.h"

namespace lockstep {

inline constexpr int32_t kNoSlot = -1;

// Consecutive tokens of one sequence. The tables must cover them.
struct Chunk {
  std::span<const int32_t> tokens;
  int first_position = 0;
  PerKind<BlockTableView> tables;
};

// Whose rows a plan holds. A drafter has a window and nothing else.
enum class RowKind {
  kTrunk,
  kMtp,          // has no row at position 0
  kDsparkBlock,  // every row sees the window before the chunk, and the whole chunk
};

struct PlanShape {
  int max_rows = 0;
  int max_chunks = 0;
  PerKind<int> max_table_pages{};  // over all chunks
  int window = 0;
  int hash_layers = 0;
  int vocab_size = 0;
  int experts_per_token = 0;
};

// All that the layers need to know about a step's rows, as flat arrays of fixed capacity. Entries
// past the active counts are neither read nor written. A slot is a page times its rows, plus a row.
struct StepPlan {
  // `hash_routes` is tid2eid of every hash layer, [layer, token, top-k]; it must outlive the plan.
  StepPlan(const PlanShape& plan_shape, const int32_t* hash_routes, Arena& arena);

  void build(std::span<const Chunk> sources, RowKind kind = RowKind::kTrunk);

  // The page of `kind` that holds `position` of a chunk's sequence.
  int32_t page_at(PageKind kind, int chunk, int position) const {
    const int number = position / page_tokens(kind) - first_pages[kind][chunk];
    return pages[kind][table_starts[kind][chunk] + number];
  }
  // The slot of a position in the window or in a compressor's state.
  int32_t token_slot(PageKind kind, int chunk, int position) const {
    return page_at(kind, chunk, position) * page_tokens(kind) + position % page_tokens(kind);
  }
  int32_t entry_slot(int ratio, int chunk, int entry) const {
    const int per_page = kPageTokens / ratio;
    return page_at(kHistoryPages, chunk, entry * ratio) * per_page + entry % per_page;
  }
  const int32_t* hash_experts_of(int layer, int row) const {
    return hash_experts + (size_t{1} * layer * shape.max_rows + row) * shape.experts_per_token;
  }
  PerKind<BlockTableView> tables_of(int chunk) const;

  const PlanShape shape;
  int rows = 0;
  int chunks = 0;

  int32_t* row_starts;             // [chunks + 1]
  PerKind<int32_t*> table_starts;  // [chunks + 1], into `pages`
  PerKind<int32_t*> first_pages;   // [chunks]
  PerKind<int32_t*> pages;

  // [rows] each
  int32_t* tokens;
  int32_t* positions;
  int32_t* chunk_of_row;
  int32_t* window_firsts;  // the first and last positions in the row's window
  int32_t* window_lasts;
  int32_t* window_slots;
  int32_t* short_state_slots;
  int32_t* long_state_slots;
  int32_t* short_entry_slots;  // kNoSlot unless the row completes an entry; the indexer's slot too
  int32_t* long_entry_slots;

  int32_t* hash_experts;  // [hash layer, max_rows, top-k]

 private:
  void copy_tables(std::span<const Chunk> sources);
  void lay_out_rows(std::span<const Chunk> sources);
  void bound_windows(RowKind kind);
  void map_tokens(PageKind kind, int32_t* slots) const;
  void map_entries(int ratio, int32_t* slots) const;
  void gather_hash_experts() const;

  const int32_t* hash_routes_;
};

}  // namespace lockstep
