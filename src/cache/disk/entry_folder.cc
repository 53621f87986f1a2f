#include "cache/disk/entry_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <random>
#include <string_view>

#include "base/error.h"
#include "base/private_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSecond = 1'000'000;
// No write takes this long, and no two clocks that share a folder should differ by as much.
constexpr int64_t kGrace = 600 * kSecond;
// What other processes add is seen after adding this fraction of the bound.
constexpr uint64_t kScansPerBound = 16;

constexpr std::string_view kHistorySuffix = ".lockstep-history";
constexpr std::string_view kRestoreSuffix = ".lockstep-restore";
constexpr std::string_view kTemporarySuffix = ".lockstep-partial";

bool has_form(std::string_view name, std::string_view suffix) {
  constexpr size_t kDigits = 2 * sizeof(Digest);
  return name.find_first_not_of("0123456789abcdef") == kDigits && name.substr(kDigits) == suffix;
}

struct Status {
  uint64_t bytes;
  EntryUse use;
};

// Nothing for a link or a folder, which we never make.
std::optional<Status> status_of(const fs::path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  // The clamp keeps an absurd date from overflowing.
  const int64_t seconds = std::clamp<int64_t>(status.st_mtim.tv_sec, 0, int64_t{1} << 32);
  // A time that was not written as a use has any nanoseconds.
  const auto hits = static_cast<int>(status.st_mtim.tv_nsec % 1000);
  return Status{
      static_cast<uint64_t>(status.st_size),
      {seconds * kSecond + status.st_mtim.tv_nsec / 1000, hits <= EntryUse::kMostHits ? hits : 0}};
}

PagePart part_named(std::string_view name) {
  return name.ends_with(kHistorySuffix) ? PagePart::kHistory : PagePart::kRestorePoint;
}

}  // namespace

int64_t wall_clock() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

std::optional<EntryUse> read_use(const fs::path& path) {
  const std::optional<Status> status = status_of(path);
  return status ? std::optional(status->use) : std::nullopt;
}

void write_use(const fs::path& path, EntryUse use) {
  const int64_t time = std::max<int64_t>(0, use.last);
  const timespec moment = {time / kSecond, time % kSecond * 1000 + use.hits};
  const timespec times[2] = {moment, moment};
  ::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

EntryFolder::EntryFolder(const fs::path& folder, uint64_t max_bytes)
    : folder_(folder.empty() ? folder : fs::absolute(folder)), max_bytes_(max_bytes) {
  try {
    if (folder.empty()) fail("its name is empty. Name a folder.");
    create_private_folder(folder_);
    const fs::path probe = temporary_path();
    File::create(probe, kPrivateFileMode);
    ::unlink(probe.c_str());
  } catch (const Error& error) {
    fail("cannot keep the disk cache in {}: {}", folder.string(), error.what());
  }
  scan();
  make_room({.use = {.last = wall_clock() + kGrace}});
}

fs::path EntryFolder::path_of(const EntryLabel& label) const {
  return folder_ / to_hex(label.digest())
                       .append(label.part == PagePart::kHistory ? kHistorySuffix : kRestoreSuffix);
}

void EntryFolder::add(const fs::path& path, const Entry& entry, EntryUse use,
                      const fs::path& needed) {
  const std::string name = path.filename().string();
  if (added_since_scan_ >= max_bytes_ / kScansPerBound) scan();
  if (!needed.empty() && !status_of(needed)) return;
  forget(name);
  if (!make_room({part_named(name), entry.file_bytes(), use})) return look_at(name);
  const fs::path temporary = temporary_path();
  try {
    create_private_folder(folder_);  // The user may clear the cache by removing the folder.
    // Not synced: what a power cut leaves half written fails its checksums.
    entry.write(File::create(temporary, kPrivateFileMode));
    write_use(temporary, use);
    fs::rename(temporary, path);
  } catch (...) {
    ::unlink(temporary.c_str());
    look_at(name);
    throw;
  }
  added_since_scan_ += entry.file_bytes();
  look_at(name);
}

// Random, because processes in different containers can have one process id.
fs::path EntryFolder::temporary_path() const {
  std::random_device device;
  const std::array<unsigned, 4> noise = {device(), device(), device(), device()};
  return folder_ / to_hex(sha256({std::as_bytes(std::span(noise))})).append(kTemporarySuffix);
}

void EntryFolder::scan() {
  records_.clear();
  for (UseOrder& order : orders_) order.clear();
  total_bytes_ = added_since_scan_ = 0;
  std::error_code error;
  for (fs::directory_iterator item(folder_, error), end; !error && item != end;
       item.increment(error)) {
    const std::string name = item->path().filename().string();
    if (has_form(name, kHistorySuffix) || has_form(name, kRestoreSuffix)) {
      look_at(name);
    } else if (has_form(name, kTemporarySuffix)) {
      const std::optional<Status> status = status_of(item->path());
      if (status && wall_clock() - status->use.last > kGrace) ::unlink(item->path().c_str());
    }
  }
}

void EntryFolder::look_at(const std::string& name) {
  forget(name);
  const fs::path path = folder_ / name;
  const std::optional<Status> status = status_of(path);
  if (!status) return;
  Record record = {part_named(name), status->bytes, status->use};
  // After the clock is set back, entries from the future would outlast all new ones.
  if (const int64_t now = wall_clock(); record.use.last > now + kGrace) {
    record.use.last = now;
    write_use(path, record.use);
  }
  records_.emplace(name, record);
  order_of(record).emplace(record.use.last, name);
  total_bytes_ += record.bytes;
}

void EntryFolder::forget(const std::string& name) {
  const auto found = records_.find(name);
  if (found == records_.end()) return;
  order_of(found->second).erase({found->second.use.last, name});
  total_bytes_ -= found->second.bytes;
  records_.erase(found);
}

EntryFolder::UseOrder& EntryFolder::order_of(const Record& record) {
  return orders_[static_cast<int>(record.part) * (EntryUse::kMostHits + 1) + record.use.hits];
}

// Each hit lets an entry last as long again. A restore point is much larger than a history page and
// unlocks nothing after it, so it counts as twice its age.
double EntryFolder::Record::staleness(int64_t now) const {
  const auto age = static_cast<double>(now - use.last);
  if (age < 0) return age;
  return age * (part == PagePart::kRestorePoint ? 2 : 1) / (1 + use.hits);
}

// A use only moves a file back, or to a later order, so it is enough to look again at the first.
void EntryFolder::refresh_first(const UseOrder& order) {
  for (size_t tries = order.size(); tries > 0 && !order.empty(); --tries) {
    const UseOrder::value_type first = *order.begin();
    look_at(first.second);
    if (!order.empty() && *order.begin() == first) break;
  }
}

// Returns false if the coming entry would itself be the next to go.
bool EntryFolder::make_room(const Record& coming) {
  const auto fits = [&] { return total_bytes_ + coming.bytes <= max_bytes_ || records_.empty(); };
  while (!fits()) {
    for (const UseOrder& order : orders_) refresh_first(order);
    if (fits()) break;
    const int64_t now = wall_clock();
    std::string stalest;
    double most = coming.staleness(now);
    for (const UseOrder& order : orders_) {
      if (order.empty()) continue;
      const double staleness = records_.at(order.begin()->second).staleness(now);
      if (staleness < most) continue;
      stalest = order.begin()->second;
      most = staleness;
    }
    if (stalest.empty()) return false;
    ::unlink((folder_ / stalest).c_str());
    forget(stalest);
  }
  return true;
}

}  // namespace lockstep
