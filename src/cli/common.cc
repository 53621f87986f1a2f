#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Beside an installed program, or in the source tree that it was built from.
fs::path find_demo_model() {
  std::error_code ignored;
  const fs::path program = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const fs::path installed = (program / LOCKSTEP_INSTALLED_DEMO_MODEL).lexically_normal();
  for (const fs::path& folder :
       {installed, program / "../models/demo", fs::path(LOCKSTEP_DEMO_MODEL)}) {
    if (fs::exists(folder / "config.json", ignored)) return fs::canonical(folder);
  }
  fail("the demo model is not at {} or {}. Restore it, or name a MODEL.", installed.string(),
       LOCKSTEP_DEMO_MODEL);
}

}  // namespace

std::string ModelArguments::quiet_name() const {
  return name.empty() ? find_demo_model().string() : name;
}

std::string ModelArguments::resolve() const {
  if (name.empty()) {
    log_info(
        "This is the demo model, a toy. For a real one, `hf download` "
        "deepseek-ai/DeepSeek-V4-Flash-0731 or deepseek-ai/DeepSeek-V4.1-Flash-1017, and give its "
        "name as MODEL.");
  }
  return quiet_name();
}

Sampling SamplingArguments::over(const Sampling& defaults) const {
  Sampling sampling = others;
  sampling.temperature = temperature.value_or(defaults.temperature);
  sampling.top_p = top_p.value_or(defaults.top_p);
  sampling.min_p = min_p.value_or(defaults.min_p);
  sampling.repetition_penalty = repetition_penalty.value_or(defaults.repetition_penalty);
  sampling.top_k = std::max(0, top_k.value_or(defaults.top_k));
  return sampling;
}

Conversation ConversationArguments::start(ChatFormat format) const {
  if (numeric_effort && format == ChatFormat::kV4) {
    fail("--reasoning-effort is {}, but only DeepSeek V4.1 takes a number. Give low, high or max.",
         *numeric_effort);
  }
  // The defaults are those of DeepSeek's encoders.
  Conversation conversation = {
      .thinking = thinking || numeric_effort || effort.value_or(Effort::kLow) != Effort::kLow,
      .effort = effort.value_or(format == ChatFormat::kV41 ? Effort::kHigh : Effort::kLow),
      .numeric_effort = numeric_effort};
  if (!system.empty()) conversation.messages.push_back({Role::kSystem, system});
  return conversation;
}

}  // namespace lockstep
