#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/arena.h"
#include "checkpoint/stored.h"

namespace lockstep {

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

  // Throws if a file ends before its table does.
  void check_lengths() const;
  // The arena must outlive this object.
  void load(Arena& arena);
  bool in_memory() const { return !loaded_.empty(); }
  // Once they are in memory.
  Parts row(int table, uint32_t row) const;

 private:
  std::vector<StoredMatrix> stored_;
  std::vector<Parts> loaded_;
};

}  // namespace lockstep
