#include "backend/experts/expert_store.h"

#include <tuple>
#include <utility>

#include "backend/experts/expert_reader.h"
#include "base/error.h"

namespace lockstep {
namespace {

// Use counts are halved after this many uses for each expert, on average.
constexpr int kUsesPerDecay = 8;
// Each expert that is read ahead displaces one that is in memory, so there is a limit.
constexpr int kMostReadAhead = 32;

std::array<Matrix*, 3> matrices_of(Expert& expert) {
  return {&expert.gate, &expert.up, &expert.down};
}

}  // namespace

ExpertStore::ExpertStore(const Checkpoint& checkpoint, std::span<const std::string> layers,
                         Precision precision, const Trim& trim) {
  for (const std::string& layer : layers) {
    for (int expert = 0; expert < checkpoint.config().experts; ++expert) {
      Entry& entry = entries_.emplace_back();
      const auto matrices = matrices_of(entry.packed);
      const StoredExpert stored = checkpoint.expert(layer, expert);
      entry.stored = {stored.gate, stored.up, stored.down};
      for (size_t i = 0; i < matrices.size(); ++i)
        *matrices[i] = packed_shape(entry.stored[i], precision);
      if (trim) trim(entry.packed);
      uint64_t bytes = 0;
      for (size_t i = 0; i < matrices.size(); ++i) {
        bytes += matrices[i]->bytes();
        staging_bytes_ =
            std::max(staging_bytes_, ExpertReader::staging_bytes(entry.stored[i], *matrices[i]));
      }
      slot_bytes_ = std::max(slot_bytes_, bytes);
    }
  }
}

ExpertStore::~ExpertStore() = default;

uint64_t ExpertStore::disk_bytes() const { return reader_ ? reader_->bytes_read() : 0; }

void ExpertStore::allocate(int slots, Arena& arena, Packer& packer) {
  slots_ = std::min(slots, count());
  memory_ = arena.take<std::byte>(slots_ * slot_bytes_);
  occupants_.assign(slots_, -1);
  if (all_in_memory()) {
    for (int32_t id = 0; id < count(); ++id) {
      place(id, id);
      Entry& entry = entries_[id];
      for (size_t i = 0; i < entry.stored.size(); ++i)
        packer.add(entry.stored[i], *matrices_of(entry.packed)[i]);
    }
    return;
  }
  std::vector<const File*> files;
  for (const Entry& entry : entries_) {
    for (const StoredMatrix& stored : entry.stored) {
      files.push_back(stored.values.file);
      if (stored.scales) files.push_back(stored.scales->values.file);
    }
  }
  reader_ = std::make_unique<ExpertReader>(files, slots_, staging_bytes_);
}

void ExpertStore::place(int32_t id, int slot) {
  Entry& entry = entries_[id];
  entry.slot = slot;
  occupants_[slot] = id;
  std::byte* next = memory_ + slot * slot_bytes_;
  for (Matrix* matrix : matrices_of(entry.packed))
    matrix->data = std::exchange(next, next + matrix->bytes());
}

void ExpertStore::start_reading(int32_t id, int slot, const Kernels& kernels) {
  Entry& entry = entries_[id];
  place(id, slot);
  entry.awaited = true;
  ++disk_reads_;
  try {
    for (size_t i = 0; i < entry.stored.size(); ++i)
      reader_->start(slot, entry.stored[i], *matrices_of(entry.packed)[i], kernels);
  } catch (...) {
    evict(entry);
    throw;
  }
}

std::exception_ptr ExpertStore::collect(Entry& entry) {
  if (!std::exchange(entry.awaited, false)) return nullptr;
  std::exception_ptr failure = reader_->finish(entry.slot);
  if (failure) occupants_[std::exchange(entry.slot, -1)] = -1;
  return failure;
}

void ExpertStore::evict(Entry& entry) {
  if (!collect(entry)) occupants_[std::exchange(entry.slot, -1)] = -1;
}

int ExpertStore::free_a_slot(const std::function<bool(const Entry&)>& spare) {
  // Among equals the newest goes, since the cycle of layers reaches it last.
  const auto worth = [this](const Entry& entry) {
    return std::tuple(is_expected(entry), entry.uses, fetches_ - entry.last_fetch);
  };
  Entry* victim = nullptr;
  for (int slot = 0; slot < slots_; ++slot) {
    if (occupants_[slot] < 0) return slot;
    Entry& entry = entries_[occupants_[slot]];
    if ((victim == nullptr || worth(entry) < worth(*victim)) && !spare(entry)) victim = &entry;
  }
  if (victim == nullptr) return -1;
  const int slot = victim->slot;
  evict(*victim);
  return slot;
}

void ExpertStore::expect(std::span<const int32_t> ids, const Kernels& kernels) {
  if (all_in_memory()) return;
  ++expectations_;
  for (const int32_t id : ids) entries_[id].last_expectation = expectations_;
  int ahead = 0;
  for (const int32_t id : ids) {
    if (entries_[id].slot < 0) {
      const int slot = free_a_slot([this](const Entry& entry) { return is_expected(entry); });
      if (slot < 0) return;
      start_reading(id, slot, kernels);
    }
    if (entries_[id].awaited && ++ahead == kMostReadAhead) return;
  }
}

bool ExpertStore::has_arrived(int32_t id) const {
  const Entry& entry = entries_[id];
  return entry.slot >= 0 && !(entry.awaited && reader_->busy(entry.slot));
}

void ExpertStore::count_uses(std::span<const int32_t> ids) {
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
}

void ExpertStore::fetch(std::span<const int32_t> ids, const Kernels& kernels) {
  if (all_in_memory()) return;
  count_uses(ids);
  for (const int32_t id : ids) {
    // A read ahead may have failed long ago, for a cause that has passed.
    if (has_arrived(id)) collect(entries_[id]);
  }
  for (const int32_t id : ids) {
    if (entries_[id].slot >= 0) continue;
    const int slot =
        free_a_slot([this](const Entry& entry) { return entry.last_fetch == fetches_; });
    if (slot < 0) throw std::logic_error("more experts were fetched than there are slots");
    start_reading(id, slot, kernels);
  }
  for (const int32_t id : ids) {
    if (const std::exception_ptr failure = collect(entries_[id])) {
      // Other reads may have failed for the same cause, which may be gone when they are needed.
      for (Entry& entry : entries_) collect(entry);
      std::rethrow_exception(failure);
    }
  }
}

}  // namespace lockstep
