#pragma once

#include <functional>
#include <string_view>

#include "base/rows.h"
#include "cache/step_plan.h"

namespace lockstep {

// One operation's result, with a row for each row of the plan.
struct Observation {
  std::string_view operation;
  int layer;
  const StepPlan& plan;
  Rows<const std::byte> rows;
  size_t row_bytes;
  Range valid;  // the rows that this process has: all, if it works alone
};
using Observer = std::function<void(const Observation&)>;

}  // namespace lockstep
