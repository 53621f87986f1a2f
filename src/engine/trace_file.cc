#include "engine/trace_file.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/sizes.h"

namespace lockstep {
namespace {

constexpr std::string_view kTraceEnd = "\n]\n";
constexpr int kStepTrack = 0;  // thread n has track n + 1

struct Busy {
  double start;
  double end;
  int tasks;
};

// A thread's tasks in one loop follow each other closely, so they make one slice.
std::map<int, Busy> busy_threads(const Timeline::Loop& loop) {
  std::map<int, Busy> threads;
  for (const Timeline::Task& task : loop.tasks) {
    Busy& busy = threads.try_emplace(task.thread, Busy{task.start, task.end, 0}).first->second;
    busy = {std::min(busy.start, task.start), std::max(busy.end, task.end), busy.tasks + 1};
  }
  return threads;
}

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path, uint64_t most_bytes)
    : file_(File::create(path)), most_bytes_(most_bytes) {
  append(fmt::format(R"([{{"name":"thread_name","ph":"M","pid":1,"tid":{},)"
                     R"("args":{{"name":"steps"}}}})",
                     kStepTrack));
}

void TraceFile::append(std::string events) {
  const uint64_t added = events.size();
  events += kTraceEnd;
  file_.write(size_, std::as_bytes(std::span(events)));
  size_ += added;
}

void TraceFile::add_step(const Timeline& timeline, int sequences, int rows) {
  if (stopped_) return;
  // Whole nanoseconds, so that a slice ends exactly where the next begins.
  const auto nanoseconds = [offset = clock_.seconds() - timeline.now()](double seconds) {
    return static_cast<int64_t>((seconds + offset) * 1e9);
  };
  std::string events;
  const auto add = [&](std::string_view name, int track, double start, double end,
                       const std::string& details) {
    const int64_t from = nanoseconds(start);
    const int64_t length = nanoseconds(end) - from;
    events += fmt::format(
        ",\n"
        R"({{"name":"{}","ph":"X","pid":1,"tid":{},"ts":{}.{:03},"dur":{}.{:03},"args":{{{}}}}})",
        name, track, from / 1000, from % 1000, length / 1000, length % 1000, details);
  };

  const std::vector<Timeline::Operation>& operations = timeline.operations();
  add("step", kStepTrack, operations.front().start, operations.back().end,
      fmt::format(R"("sequences":{},"rows":{})", sequences, rows));
  for (const Timeline::Operation& operation : operations) {
    add(operation.name, kStepTrack, operation.start, operation.end,
        fmt::format(R"("layer":{},"bytes":{},"multiply_adds":{})", operation.layer, operation.bytes,
                    operation.multiply_adds));
    for (const Timeline::Loop& loop : operation.loops) {
      for (const auto& [thread, busy] : busy_threads(loop)) {
        add(operation.name, thread + 1, busy.start, busy.end,
            fmt::format(R"("tasks":{})", busy.tasks));
      }
    }
  }

  try {
    if (size_ + events.size() + kTraceEnd.size() > most_bytes_)
      fail("{} has reached its limit of {}.", file_.path().string(), format_size(most_bytes_));
    append(std::move(events));
  } catch (const Error& error) {
    stopped_ = true;
    log_warning("the trace ends here: {}", error.what());
    restore_end();
  }
}

// A write that failed may have left part of a step.
void TraceFile::restore_end() try {
  file_.resize(size_ + kTraceEnd.size());
  append("");
} catch (const Error& error) {
  log_warning("the trace may lack its end: {}", error.what());
}

}  // namespace lockstep
