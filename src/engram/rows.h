#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/arena.h"
#include "engram/row_cache.h"
#include "engram/row_index.h"
#include "engram/tables.h"

namespace lockstep {

class RowReader;

struct EngramCounters {
  uint64_t rows = 0;        // asked for
  uint64_t hits = 0;        // of those, found in memory
  uint64_t merged = 0;      // of the others, asked for earlier in the same step
  uint64_t disk_reads = 0;  // since loading
  uint64_t disk_bytes = 0;  // in whole blocks
  double wait_seconds = 0;
};

// The rows of the Engram tables, which lie in memory or stay on disk behind a cache. A step calls
// start() with all of its rows, then wait() for a table before it decodes that table's rows.
// Nothing is allocated after construction. Apart from decode(), call it from one thread at a time.
class EngramRows {
 public:
  // Unless the tables are in memory it has a cache, which may be empty. Beyond that it takes room
  // for a step of `max_step_rows`, which is positive. On a counting arena it touches no file. The
  // arena and the tables must outlive this object.
  EngramRows(const EngramTables& tables, uint64_t cache_bytes, int max_step_rows, Arena& arena);
  EngramRows(const EngramRows&) = delete;
  EngramRows& operator=(const EngramRows&) = delete;
  ~EngramRows();

  bool in_memory() const { return in_memory_; }
  int cache_rows() const { return cache_.capacity(); }

  // Ends the last step, waited for or not, and begins to fetch these rows, the first table's first.
  void start(std::span<const EngramRowId> rows);
  // Throws if a row of the table could not be read, or FileChanged. Later steps are not harmed.
  void wait(int table);
  // Writes the floats of row `index` of the step. Threads may call it at once, also during a wait()
  // for another table.
  void decode(int index, float* out) const;

  EngramCounters counters() const;

 private:
  using Parts = EngramTables::Parts;
  struct StepRow {
    int table;
    Parts parts;
  };

  void check_step(std::span<const EngramRowId> rows) const;
  Parts cached_or_staged_row(EngramRowId id);
  void cache_staged_rows();

  const EngramTables& source_;
  std::span<const StoredMatrix> tables_;
  bool in_memory_;
  size_t row_bytes_;  // of the longest
  int max_step_rows_;
  StepRow* step_;
  EngramCounters counters_;

  // The rows that a step misses are staged, and join the cache only as the next step starts. So
  // nothing that the step uses is evicted, however small the cache.
  RowCache cache_;
  RowIndex staged_;
  std::byte* staging_;
  int staged_count_ = 0;
  std::unique_ptr<RowReader> reader_;
};

}  // namespace lockstep
