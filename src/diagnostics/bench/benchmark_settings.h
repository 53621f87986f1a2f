#pragma once

#include <optional>

namespace lockstep {

struct BenchmarkSettings {
  bool profile = false;
  bool made_up_history = false;            // see make_up_history()
  std::optional<int> rehearsed_threads{};  // see ThreadPool::Mode; implies a profile
};

}  // namespace lockstep
