#include "backend/experts/expert_reader.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/topology.h"

namespace lockstep {
namespace {

// Enough to keep an NVMe disk busy. With more, the first experts arrive later, and less of their
// arithmetic overlaps the other reads.
constexpr int kReaderThreads = 6;
constexpr uint64_t kReadBytes = 1 << 20;

}  // namespace

uint64_t ExpertReader::staging_bytes(const StoredMatrix& stored, const Matrix& target) {
  const RowRun longest = {stored, target, target.first_row,
                          std::min(target.rows, rows_in(kReadBytes, stored))};
  return kReaderThreads * (DirectFile::room_for(longest.values().bytes) +
                           DirectFile::room_for(longest.most_scale_bytes()));
}

ExpertReader::ExpertReader(std::span<const File* const> files, int slots, uint64_t staging_bytes)
    : buffer_bytes_(staging_bytes / kReaderThreads),
      staging_(arena_.take<std::byte>(staging_bytes)),
      slots_(slots) {
  for (const File* file : files) files_.try_emplace(file, *file);
  try {
    for (int i = 0; i < kReaderThreads; ++i)
      threads_.emplace_back(&ExpertReader::serve, this, staging_ + i * buffer_bytes_);
  } catch (const std::system_error& error) {
    stop();
    fail(
        "cannot start the threads that read experts: {}. Raise the process's limits (ulimit -v, "
        "-u).",
        error.what());
  }
}

ExpertReader::~ExpertReader() { stop(); }

void ExpertReader::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queued_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

uint64_t ExpertReader::start(int slot, const StoredMatrix& stored, const Matrix& target,
                             const Kernels& kernels) {
  const int step = rows_in(kReadBytes, stored);
  uint64_t bytes = 0;
  for (int row = 0; row < target.rows; row += step) {
    const RowRun rows = {stored, target, target.first_row + row, std::min(step, target.rows - row)};
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back({slot, slots_[slot].round, rows, &kernels});
      ++slots_[slot].jobs;
    }
    queued_.notify_one();
    bytes += rows.values().bytes + rows.scales().bytes;
  }
  return bytes;
}

bool ExpertReader::busy(int slot) const {
  const std::lock_guard lock(mutex_);
  return slots_[slot].jobs > 0;
}

std::exception_ptr ExpertReader::finish(int slot) {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return slots_[slot].jobs == 0; });
  return std::exchange(slots_[slot].failure, nullptr);
}

void ExpertReader::cancel(int slot) {
  std::unique_lock lock(mutex_);
  std::erase_if(queue_, [slot](const Job& job) { return job.slot == slot; });
  Slot& state = slots_[slot];
  ++state.round;
  finished_.wait(lock, [&] { return state.packing == 0; });
  state.jobs = 0;
  state.failure = nullptr;
}

void ExpertReader::run(const Job& job, std::byte* buffer, std::unique_lock<std::mutex>& lock) {
  const auto read = [&](const FileRange& range) -> const std::byte* {
    if (range.file == nullptr) return nullptr;
    std::byte* room = std::exchange(buffer, buffer + DirectFile::room_for(range.bytes));
    const std::byte* data = files_.at(range.file).read(range.offset, range.bytes, room);
    bytes_read_ += range.bytes;
    return data;
  };
  std::exception_ptr failure;
  const auto unlocked = [&](const auto& work) {
    lock.unlock();
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
  };

  const std::byte* scales = nullptr;
  const std::byte* values = nullptr;
  unlocked([&] {
    scales = read(job.rows.scales());
    values = read(job.rows.values());
  });
  Slot& slot = slots_[job.slot];
  if (job.round != slot.round) return;
  if (!failure) {
    ++slot.packing;
    unlocked([&] { job.rows.pack(*job.kernels, values, scales); });
    --slot.packing;
  }
  if (!slot.failure) slot.failure = std::move(failure);
  if (--slot.jobs == 0 || job.round != slot.round) finished_.notify_one();
}

void ExpertReader::serve(std::byte* buffer) {
  // It would inherit the single core of the thread that started it.
  pin_this_thread(cpus_of_thread(topology(), 0, 1));
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Job job = queue_.front();
    queue_.pop_front();
    run(job, buffer, lock);
  }
}

}  // namespace lockstep
