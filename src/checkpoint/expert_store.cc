#include "checkpoint/expert_store.h"

#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

// Use counts are halved after this many uses for each expert, on average.
constexpr int kUsesPerDecay = 8;

std::array<Matrix*, 3> matrices_of(Expert& expert) {
  return {&expert.gate, &expert.up, &expert.down};
}

}  // namespace

ExpertStore::ExpertStore(const Checkpoint& checkpoint, std::span<const std::string> layers,
                         Precision precision, const Trim& trim) {
  constexpr std::array kNames = {"w1", "w3", "w2"};
  for (const std::string& layer : layers) {
    for (int expert = 0; expert < checkpoint.config().experts; ++expert) {
      Entry& entry = entries_.emplace_back();
      const auto matrices = matrices_of(entry.packed);
      for (size_t i = 0; i < kNames.size(); ++i) {
        entry.stored[i] =
            checkpoint.matrix(fmt::format("{}ffn.experts.{}.{}", layer, expert, kNames[i]));
        *matrices[i] = packed_shape(entry.stored[i], precision);
      }
      if (trim) trim(entry.packed);
      uint64_t bytes = 0;
      for (const Matrix* matrix : matrices) bytes += matrix->bytes();
      slot_bytes_ = std::max(slot_bytes_, bytes);
    }
  }
}

void ExpertStore::allocate(int slots, Arena& arena, Packer& packer) {
  slots_ = std::min(slots, count());
  memory_ = arena.take<std::byte>(slots_ * slot_bytes_);
  occupants_.assign(slots_, -1);
  for (int32_t id = 0; all_in_memory() && id < count(); ++id) place(id, id, packer);
}

void ExpertStore::place(int32_t id, int slot, Packer& packer) {
  Entry& entry = entries_[id];
  entry.slot = slot;
  occupants_[slot] = id;
  std::byte* next = memory_ + slot * slot_bytes_;
  for (size_t i = 0; i < entry.stored.size(); ++i) {
    Matrix& matrix = *matrices_of(entry.packed)[i];
    matrix.data = std::exchange(next, next + matrix.bytes());
    packer.add(entry.stored[i], matrix);
  }
}

int ExpertStore::free_a_slot() {
  Entry* victim = nullptr;
  for (int slot = 0; slot < slots_; ++slot) {
    if (occupants_[slot] < 0) return slot;
    Entry& entry = entries_[occupants_[slot]];
    if (entry.last_fetch == fetches_) continue;
    // Among equals the newest goes, since the cycle of layers reaches it last.
    if (victim == nullptr || entry.uses < victim->uses ||
        (entry.uses == victim->uses && entry.last_fetch > victim->last_fetch)) {
      victim = &entry;
    }
  }
  if (victim == nullptr) throw std::logic_error("more experts were fetched than there are slots");
  return std::exchange(victim->slot, -1);
}

void ExpertStore::fetch(std::span<const int32_t> ids, const Machine& machine) {
  if (all_in_memory()) return;
  ++fetches_;
  for (const int32_t id : ids) {
    entries_[id].last_fetch = fetches_;
    entries_[id].uses += 1;
  }
  uses_since_decay_ += static_cast<int>(ids.size());
  if (uses_since_decay_ >= kUsesPerDecay * count()) {
    for (Entry& entry : entries_) entry.uses /= 2;
    uses_since_decay_ = 0;
  }

  for (const int32_t id : ids) {
    entries_[id].expected = false;
    if (entries_[id].slot >= 0) continue;
    place(id, free_a_slot(), packer_);
    ++disk_reads_;
  }
  try {
    packer_.run(machine);
  } catch (...) {
    // A half-read expert must never be used.
    for (const int32_t id : ids) {
      if (entries_[id].slot >= 0) occupants_[std::exchange(entries_[id].slot, -1)] = -1;
    }
    throw;
  }
}

void ExpertStore::expect(int32_t id) {
  Entry& entry = entries_[id];
  if (entry.slot >= 0 || std::exchange(entry.expected, true)) return;
  for (size_t i = 0; i < entry.stored.size(); ++i) {
    const StoredMatrix& stored = entry.stored[i];
    const Matrix& packed = *matrices_of(entry.packed)[i];
    for (const Tensor* tensor : {stored.scale, stored.weight}) {
      if (tensor == nullptr) continue;
      read_ahead_.request(*tensor, tensor->bytes * packed.first_row / stored.rows,
                          tensor->bytes * packed.rows / stored.rows);
    }
  }
}

}  // namespace lockstep
