#pragma once

#include <optional>

namespace lockstep {

struct BenchmarkSettings {
  bool profile = false;
  bool synthetic_cache = false;            // see fill_synthetic_cache()
  std::optional<int> rehearsed_threads{};  // see ThreadPool::Mode; implies a profile
};

}  // namespace lockstep
