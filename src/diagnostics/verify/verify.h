#pragma once

// Runs prompts plainly, then in other configurations, and compares every bit.

#include <functional>
#include <string>

#include "engine/engine_core.h"

namespace lockstep {

struct VerifySettings {
  bool full = false;   // more prompts, depths and chunk sizes; slow on a real model
  std::string only{};  // runs the cases whose names contain this
  uint64_t seed = 0;
  // Changes each case's RunConfig, which lets a test plant a fault. May be empty.
  std::function<void(RunConfig&)> adjust{};
};

struct CaseReport {
  enum class Verdict { kPassed, kNotExercised, kFailed };

  std::string name;
  Verdict verdict = Verdict::kPassed;
  std::string detail{};
};

// The longest sequence that is run on a model.
int verify_context(const Config& config, bool full);

// `text` is the source of the prompts, and is repeated if it is short. Each case is reported when
// it ends. It loads the model; with several ranks, only after rank 0 has done the plain run alone.
void verify_model(LoadedModel& model, std::span<const int32_t> text, const VerifySettings& settings,
                  const std::function<void(const CaseReport&)>& report);

}  // namespace lockstep
