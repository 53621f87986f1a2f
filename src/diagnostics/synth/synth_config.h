#pragma once

#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "diagnostics/synth/synth.h"

namespace lockstep {

// The key of config.json that marks a checkpoint as synthetic.
inline constexpr std::string_view kSynthKey = "lockstep_synth";
// What errors call a config that is not written yet.
inline constexpr std::string_view kSynthConfigName = "the config for synth";

// The texts of config.json and generation_config.json, with the official keys.
std::string synthetic_config_json(const Config& config, const SynthOptions& options);
std::string synthetic_generation_config_json(const Config& config);

}  // namespace lockstep
