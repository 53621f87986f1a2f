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
  mark_used(path);
  return true;
} catch (const std::exception&) {
  return false;
}

bool DiskCache::has_room(Sections sections) {
  const std::lock_guard lock(mutex_);
  return fits_queue(Entry::file_bytes(sections));
}

void DiskCache::save(const Digest& key, PagePart part, Sections sections) try {
  if (Entry::file_bytes(sections) > folder_.max_bytes()) return;
  const EntryLabel label = {identity_, key, part};
  const fs::path path = folder_.path_of(label);
  const auto entry = find_queued(path);
  const bool stored = entry
                          ? entry->covers(sections)
                          : ::access(path.c_str(), R_OK) == 0 &&
                                check_entry(File::open(path), label, sections) == EntryState::kGood;
  if (stored) {
    mark_used(path);
  } else {
    enqueue(path, std::make_shared<Entry>(label, sections));
  }
} catch (const std::exception&) {
  return;  // The entry will be a miss.
}

void DiskCache::touch(std::span<const Digest> prefix) try {
  if (prefix.empty()) return;
  mark_used(folder_.path_of({identity_, prefix.back(), PagePart::kRestorePoint}));
  // Backwards, so that each page is newer than all those that depend on it.
  for (size_t page = prefix.size(); page-- > 0;) {
    mark_used(folder_.path_of({identity_, prefix[page], PagePart::kHistory}));
  }
} catch (const std::exception&) {
  return;  // Only the order of eviction suffers.
}

std::shared_ptr<const Entry> DiskCache::find_queued(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = queued_.find(path.native());
  return found == queued_.end() ? nullptr : found->second.entry;
}

void DiskCache::mark_used(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  if (const auto found = queued_.find(path.native()); found != queued_.end()) {
    found->second.last_use = tick();
  } else {
    set_last_use(path, tick());
  }
}

void DiskCache::enqueue(const fs::path& path, std::shared_ptr<const Entry> entry) {
  const uint64_t bytes = entry->file_bytes();
  std::unique_lock lock(mutex_);
  // A shorter entry of this name, which is rare, is written first.
  changed_.wait(lock, [&] { return !queued_.contains(path.native()) && fits_queue(bytes); });
  queued_[path.native()] = {std::move(entry), tick()};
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
    if (next->second.last_use != queued.last_use) set_last_use(next->first, next->second.last_use);
    queued_bytes_ -= queued.entry->file_bytes();
    queued_.erase(next);
    order_.pop_front();
    changed_.notify_all();
  }
}

void DiskCache::write(const std::string& path, const Queued& queued) try {
  folder_.add(path, *queued.entry, queued.last_use);
} catch (const std::exception& error) {
  if (!std::exchange(warned_, true)) {
    log_warning("the disk cache skips entries for as long as it cannot write them: {}",
                error.what());
  }
}

bool DiskCache::fits_queue(uint64_t bytes) const {
  return queued_.empty() || queued_bytes_ + bytes <= kQueueBytes;
}

int64_t DiskCache::tick() { return last_tick_ = std::max(last_tick_ + 1, wall_clock()); }

}  // namespace lockstep
