#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/arena.h"
#include "checkpoint/stored.h"

namespace lockstep {

class ThreadPool;

// A model's Engram tables, in their files or loaded whole. Any number of readers may share them.
class EngramTables {
 public:
  // Where the values and the scales of a table or a row start.
  using Parts = std::array<const std::byte*, 2>;

  // Touches no file. The files must outlive this object.
  explicit EngramTables(std::span<const StoredMatrix> tables = {});

  std::span<const StoredMatrix> stored() const { return stored_; }
  // What they take in memory.
  uint64_t whole_bytes() const;

  // Gives them room in `arena`, which must outlive this object. Call it before any reader is made.
  void keep_in_memory(Arena& arena);
  bool in_memory() const { return !loaded_.empty(); }
  // Throws if a file ends before its table does, and reads the tables if they have room.
  void load(ThreadPool& pool,
            const std::function<void(uint64_t done, uint64_t total)>& progress = {}) const;
  // Once they are in memory.
  Parts row(int table, uint32_t row) const;

 private:
  void check_lengths() const;

  std::vector<StoredMatrix> stored_;
  std::vector<std::array<std::byte*, 2>> loaded_;
};

}  // namespace lockstep
