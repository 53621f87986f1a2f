#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/arena.h"
#include "checkpoint/packing.h"

namespace lockstep {

class ExpertReader;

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
  ~ExpertStore();

  int count() const { return static_cast<int>(entries_.size()); }
  uint64_t slot_bytes() const { return slot_bytes_; }
  int slots() const { return slots_; }
  bool all_in_memory() const { return slots_ == count(); }
  // What reading from disk takes besides the slots.
  uint64_t staging_bytes() const { return staging_bytes_; }
  uint64_t disk_reads() const { return disk_reads_; }
  uint64_t disk_bytes() const;

  // Makes room for `slots` experts, at least one. If that is all, they are added to `packer`.
  void allocate(int slots, Arena& arena, Packer& packer);

  // Names the experts that will be fetched next, the most urgent first, in place of those named
  // before. The first few that are absent are read in the background, as far as other experts can
  // make room.
  void expect(std::span<const int32_t> ids, const Kernels& kernels);
  // Whether an expert is left in memory from an earlier fetch.
  bool is_resident(int32_t id) const { return entries_[id].slot >= 0 && !entries_[id].awaited; }
  // Whether fetching an expert would not have to wait.
  bool has_arrived(int32_t id) const;

  // Brings at most slots() experts into memory, where they stay until the next fetch() or expect().
  void fetch(std::span<const int32_t> ids, const Kernels& kernels);
  const Expert& operator[](int32_t id) const { return entries_[id].packed; }

 private:
  struct Entry {
    std::array<StoredMatrix, 3> stored;
    Expert packed;
    int slot = -1;
    bool awaited = false;  // its read has been started, and the outcome not yet collected
    float uses = 0;
    uint64_t last_fetch = 0;
    uint64_t last_expectation = 0;
  };

  void place(int32_t id, int slot);
  void start_reading(int32_t id, int slot, const Kernels& kernels);
  // Waits for an expert's read. One that failed gives up its slot, so that it is never used.
  std::exception_ptr collect(Entry& entry);
  void evict(Entry& entry);
  bool is_expected(const Entry& entry) const { return entry.last_expectation == expectations_; }
  // Returns -1 if `spare` holds for every expert in memory.
  int free_a_slot(const std::function<bool(const Entry&)>& spare);
  void count_uses(std::span<const int32_t> ids);

  std::vector<Entry> entries_;
  uint64_t slot_bytes_ = kLineBytes;  // never zero, though a rank's share may be empty
  uint64_t staging_bytes_ = 0;
  int slots_ = 0;
  std::byte* memory_ = nullptr;
  std::vector<int32_t> occupants_;  // by slot; -1 for none
  uint64_t fetches_ = 0;
  uint64_t expectations_ = 1;
  int uses_since_decay_ = 0;
  uint64_t disk_reads_ = 0;
  std::unique_ptr<ExpertReader> reader_;  // unless all are in memory
};

}  // namespace lockstep
