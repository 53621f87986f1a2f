#pragma once

#include <vector>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "parallel/split.h"

namespace lockstep {

// The part of a two-dimensional buffer that each rank has, or wants.
struct Region {
  Split rows;
  Split cols;
};

// The model's one collective. Every rank has the same buffer at full size, with its own part filled
// in, and gets the part that it wants from those who have it. An all-gather, an all-to-all and the
// moving half of a reduce-scatter are all pairs of regions. Nothing outside them is read or
// written. The bytes pass through mailboxes of a fixed size, in as many rounds as that takes.
class Exchange {
 public:
  static constexpr size_t kMailboxBytes = size_t{1} << 20;

  // `group` may be null if nothing is ever run.
  Exchange(RankGroup* group, const Place& place, Arena& arena,
           size_t mailbox_bytes = kMailboxBytes);

  // Does nothing if everyone has everything. Otherwise no two ranks may have the same element.
  template <typename T>
  void add(T* data, size_t stride, const Region& have, const Region& want) {
    const bool divided = have.rows.kind != Split::kEveryone || have.cols.kind != Split::kEveryone;
    if (place_.ranks == 1 || !divided) return;
    transfers_.push_back(
        {reinterpret_cast<std::byte*>(data), stride * sizeof(T), sizeof(T), have, want});
  }

  bool pending() const { return !transfers_.empty(); }
  // Carries out all that was added, as one collective.
  void run(ThreadPool& pool);

  uint64_t collectives() const { return collectives_; }
  uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Transfer {
    std::byte* data;
    size_t stride;
    size_t element;
    Region have;
    Region want;
  };
  // What one rank sends to another of one transfer.
  struct Rectangle {
    std::byte* first;
    size_t rows;
    size_t row_bytes;
  };

  Rectangle rectangle(const Transfer& transfer, int sender, int receiver) const;
  // How much of the message from `sender` to `receiver` falls in the round that starts at `offset`.
  size_t round_bytes(int sender, int receiver, size_t offset) const;
  // Copies between `mail` and the buffers; it holds the message's bytes from `offset` on.
  void copy(int sender, int receiver, size_t offset, std::span<std::byte> mail) const;
  void copy_round(ThreadPool& pool, bool outgoing, size_t offset) const;
  std::byte* mailbox(bool outgoing, int peer) const;

  RankGroup* group_;
  Place place_;
  size_t mailbox_bytes_;
  std::byte* mailboxes_;
  std::vector<Transfer> transfers_;
  std::vector<std::span<const std::byte>> to_;
  std::vector<std::span<std::byte>> from_;
  uint64_t collectives_ = 0;
  uint64_t bytes_sent_ = 0;
};

}  // namespace lockstep
