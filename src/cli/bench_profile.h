#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "diagnostics/bench/benchmark.h"

namespace lockstep {

// A run's profile, as the mean of its steps.
nlohmann::ordered_json describe_profile(const Measurement& run, int threads);
// The same as a table. A rehearsal's has the tasks and their balance in place of the limits.
std::string format_profile(const nlohmann::ordered_json& profile, bool rehearsal);

}  // namespace lockstep
