#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/arena.h"
#include "checkpoint/packing.h"
#include "checkpoint/read_ahead.h"

namespace lockstep {

struct Expert {
  Matrix gate;  // w1
  Matrix up;    // w3
  Matrix down;  // w2
};

// The routed experts, of which a fixed number are in memory. The others are read from the shards
// when needed, into the place of the one that has been used least of late. Recency alone would not
// do: every step walks the layers in a cycle, and would evict each expert just before its next use.
// An expert is packed the same way wherever it comes from. An id is layer * experts + expert.
class ExpertStore {
 public:
  // Cuts an expert's shapes down to the rows that this rank holds.
  using Trim = std::function<void(Expert& expert)>;

  // `layers` holds each layer's tensor prefix, such as "layers.0." or "mtp.0.".
  ExpertStore(const Checkpoint& checkpoint, std::span<const std::string> layers,
              Precision precision, const Trim& trim = {});

  int count() const { return static_cast<int>(entries_.size()); }
  uint64_t slot_bytes() const { return slot_bytes_; }
  int slots() const { return slots_; }
  bool all_in_memory() const { return slots_ == count(); }
  uint64_t disk_reads() const { return disk_reads_; }

  // Makes room for `slots` experts, at least one. If that is all, they are added to `packer`.
  void allocate(int slots, Arena& arena, Packer& packer);

  // Brings at most slots() experts into memory, where they stay until the next call.
  void fetch(std::span<const int32_t> ids, const Machine& machine);
  const Expert& operator[](int32_t id) const { return entries_[id].packed; }

  // Says that an expert will be fetched soon.
  void expect(int32_t id);

 private:
  struct Entry {
    std::array<StoredMatrix, 3> stored;
    Expert packed;
    int slot = -1;
    float uses = 0;
    uint64_t last_fetch = 0;
    bool expected = false;
  };

  void place(int32_t id, int slot, Packer& packer);
  int free_a_slot();

  std::vector<Entry> entries_;
  uint64_t slot_bytes_ = kLineBytes;  // never zero, though a rank's share may be empty
  int slots_ = 0;
  std::byte* memory_ = nullptr;
  std::vector<int32_t> occupants_;  // by slot; -1 for none
  uint64_t fetches_ = 0;
  int uses_since_decay_ = 0;
  uint64_t disk_reads_ = 0;
  Packer packer_;
  ReadAhead read_ahead_;
};

}  // namespace lockstep
