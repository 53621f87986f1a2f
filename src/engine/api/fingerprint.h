#pragma once

#include <string>

#include "engine/loaded_model.h"

namespace lockstep {

// See Engine::fingerprint().
std::string fingerprint_of(const LoadedModel& model);

}  // namespace lockstep
