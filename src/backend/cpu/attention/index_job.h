#pragma once

#include "backend/cpu/cpu_batch.h"

namespace lockstep {

// The keys among which each row of a batch chooses. A row that candidates confine has only theirs,
// and they are numbered from 0 in their order, so that ties fall as they would among all.
struct IndexJob {
  const CpuBatch& batch;
  const Indexer& indexer;
  Rows<int32_t> chosen;
  int top_k;
  int sharers;  // the ranks that divide a row's keys

  int visible(int row) const { return indexer.keys.rows_at(batch.plan.positions[row]); }
  int visible_blocks(int row) const {
    return ceil_div(visible(row), indexer.candidates.block_size);
  }
  // Whether some of a row's blocks are no candidates.
  bool drops_blocks(int row) const {
    return indexer.candidates.blocks && visible_blocks(row) > indexer.candidates.blocks.width;
  }
  bool is_confined(int row) const { return !indexer.candidates.chosen_here && drops_blocks(row); }
  bool picks_blocks(int row) const { return indexer.candidates.chosen_here && drops_blocks(row); }
  int32_t* blocks_of(int row) const {
    return batch.buffers.indices(indexer.candidates.blocks)[row];
  }

  int keys_of(int row) const;
  // The keys that a rank scores: none for a row that takes them all.
  Range share_of(int row, int rank) const {
    return Split::divided(keys_of(row) > top_k ? keys_of(row) : 0, kLanes).of(rank, sharers);
  }
  int own_rank() const { return sharers > 1 ? batch.sharding.place.rank : 0; }
  Range own_keys(int row) const { return share_of(row, own_rank()); }
  int most_own_keys(Range rows) const;

  // Scores some runs of 16 keys. `scores` starts at the first of them.
  void score(int row, Range runs, float* scores) const;
  // Gives a row's chosen keys their numbers among all.
  void renumber(int row) const;

 private:
  void score_run(int row, const std::byte* run, float* scores) const;
  void score_confined(int row, Range runs, float* scores) const;
};

}  // namespace lockstep
