#include "engine/trace_file.h"

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace lockstep::testing {
namespace {

TEST(TraceFile, IsWholeAfterEveryStepAndStopsAtItsLimit) {
  constexpr uint64_t kLimit = 2000;
  const TempDir folder;
  const std::filesystem::path path = folder.path() / "trace.json";
  TraceFile trace(path, kLimit);
  Timeline timeline;
  std::vector<size_t> events;
  for (int step = 0; step < 20; ++step) {
    timeline.begin_step("plan");
    timeline.end_step();
    trace.add_step(timeline, 1, 1);
    events.push_back(nlohmann::json::parse(read_file(path)).size());
    EXPECT_LE(std::filesystem::file_size(path), kLimit);
  }
  EXPECT_EQ(events[1], events[0] + 2);
  EXPECT_EQ(events[19], events[18]);
}

}  // namespace
}  // namespace lockstep::testing
