#pragma once

#include "backend/backend.h"
#include "engine/scheduler/step.h"

namespace lockstep {

// Fills the history pages of a step's rows with random entries and keys, in a small part of the
// time that computing them takes. Later steps then cost what they would at that depth, but their
// results mean nothing.
void fill_synthetic_cache(const Step& step, const CacheSpec& spec, Backend& backend,
                          const Kernels& kernels);

}  // namespace lockstep
