#include "cache/disk/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <exception>

#include "base/log.h"
#include "base/topology.h"

namespace lockstep {

namespace fs = std::filesystem;

DiskCache::DiskCache(const fs::path& folder, uint64_t max_bytes, const Digest& identity)
    : identity_(identity), folder_(folder, max_bytes), writer_([this] { write_queue(); }) {}

DiskCache::~DiskCache() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

bool DiskCache::contains(const Digest& key, PagePart part) try {
  const fs::path path = folder_.path_of({identity_, key, part});
  return find_queued(path) != nullptr || fs::is_regular_file(path);
} catch (const std::exception&) {
  return false;
}

bool DiskCache::load(const Digest& key, PagePart part, Sections sections) try {
  const EntryLabel label = {identity_, key, part};
  const fs::path path = folder_.path_of(label);
  if (const auto entry = find_queued(path)) {
    if (!entry->covers(sections)) return false;
    entry->copy_to(sections);
  } else {
    const EntryState state = read_entry(File::open(path), label, sections);
    if (state == EntryState::kDamaged) ::unlink(path.c_str());
    if (state != EntryState::kGood) return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

bool DiskCache::has_room(Sections sections) {
  const std::lock_guard lock(mutex_);
  return fits_queue(Entry::file_bytes(sections));
}

void DiskCache::save(const Digest& key, PagePart part, Sections sections) try {
  store({identity_, key, part}, sections, use_now(), {});
} catch (const std::exception&) {
  return;  // The entry will be a miss.
}

void DiskCache::save_after(const Digest& needed, const Digest& key, PagePart part,
                           Sections sections) try {
  const fs::path path = folder_.path_of({identity_, needed, PagePart::kHistory});
  if (const std::optional<EntryUse> use = use_of(path))
    store({identity_, key, part}, sections, use->for_dependent(EntryUse::kMostHits), path);
} catch (const std::exception&) {
  return;  // The entry will be a miss.
}

// The entry gets the time of `most`, and keeps the hits that it has, up to those of `most`.
void DiskCache::store(const EntryLabel& label, Sections sections, EntryUse most,
                      const fs::path& needed) {
  if (Entry::file_bytes(sections) > folder_.max_bytes()) return;
  const fs::path path = folder_.path_of(label);
  const EntryUse use = {most.last, std::min(most.hits, use_of(path).value_or(EntryUse{}).hits)};
  const auto entry = find_queued(path);
  const bool stored = entry
                          ? entry->covers(sections)
                          : ::access(path.c_str(), R_OK) == 0 &&
                                check_entry(File::open(path), label, sections) == EntryState::kGood;
  if (stored) {
    set_use(path, use);
  } else {
    enqueue(path, {std::make_shared<Entry>(label, sections), use, needed});
  }
}

void DiskCache::touch(std::span<const Digest> prefix) { mark_used(prefix, 0); }

void DiskCache::count_hit(std::span<const Digest> prefix) { mark_used(prefix, 1); }

// From the first page, so that at no moment is a page staler than one that needs it.
void DiskCache::mark_used(std::span<const Digest> prefix, int more_hits) try {
  if (prefix.empty()) return;
  EntryUse use = use_now();
  const auto mark = [&](const Digest& key, PagePart part) {
    const fs::path path = folder_.path_of({identity_, key, part});
    const std::optional<EntryUse> before = use_of(path);
    if (!before) return false;
    use.hits = std::min(use.hits, before->hits + more_hits);
    set_use(path, use);
    use = use.for_dependent(use.hits);
    return true;
  };
  for (const Digest& key : prefix) {
    if (!mark(key, PagePart::kHistory)) return;
  }
  mark(prefix.back(), PagePart::kRestorePoint);
} catch (const std::exception&) {
  return;  // Only the order of eviction suffers.
}

std::shared_ptr<const Entry> DiskCache::find_queued(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = queued_.find(path.native());
  return found == queued_.end() ? nullptr : found->second.entry;
}

std::optional<EntryUse> DiskCache::use_of(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = queued_.find(path.native());
  return found != queued_.end() ? found->second.use : read_use(path);
}

void DiskCache::set_use(const fs::path& path, EntryUse use) {
  const std::lock_guard lock(mutex_);
  if (const auto found = queued_.find(path.native()); found != queued_.end()) {
    found->second.use = use;
  } else {
    write_use(path, use);
  }
}

// The most that a first page may have. It never gives the same time twice.
EntryUse DiskCache::use_now() {
  const std::lock_guard lock(mutex_);
  last_tick_ = std::max(last_tick_ + 1, wall_clock());
  return {last_tick_, EntryUse::kMostHits};
}

void DiskCache::enqueue(const fs::path& path, Queued queued) {
  const uint64_t bytes = queued.entry->file_bytes();
  std::unique_lock lock(mutex_);
  // A shorter entry of this name, which is rare, is written first.
  changed_.wait(lock, [&] { return !queued_.contains(path.native()) && fits_queue(bytes); });
  queued_[path.native()] = std::move(queued);
  order_.push_back(path.native());
  queued_bytes_ += bytes;
  changed_.notify_all();
}

void DiskCache::write_queue() {
  // A new thread inherits its creator's core, where it would hold up the model.
  pin_this_thread(cpus_of_thread(topology(), 0, 1));
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !order_.empty(); });
    if (order_.empty()) return;
    const auto next = queued_.find(order_.front());
    const Queued queued = next->second;
    lock.unlock();
    write(next->first, queued);
    lock.lock();
    if (next->second.use != queued.use) write_use(next->first, next->second.use);
    queued_bytes_ -= queued.entry->file_bytes();
    queued_.erase(next);
    order_.pop_front();
    changed_.notify_all();
  }
}

void DiskCache::write(const std::string& path, const Queued& queued) try {
  folder_.add(path, *queued.entry, queued.use, queued.needed);
} catch (const std::exception& error) {
  if (!std::exchange(warned_, true)) {
    log_warning("the disk cache skips entries for as long as it cannot write them: {}",
                error.what());
  }
}

bool DiskCache::fits_queue(uint64_t bytes) const {
  return queued_.empty() || queued_bytes_ + bytes <= kQueueBytes;
}

}  // namespace lockstep
