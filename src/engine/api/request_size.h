#pragma once

// How much memory the engine holds for a request, outputs apart: in bytes, and on the high side.

#include <cstdint>

#include "lockstep/request.h"

namespace lockstep {

// Of one step in compiling a constraint.
inline constexpr uint64_t kBytesPerGrammarStep = 8;

// Of one copy.
uint64_t sampling_bytes(const Sampling& sampling);
// The settings and the prompt, and the sequences that are made of them.
uint64_t choices_bytes(const Sampling& sampling, uint64_t prompt_length);
// The request's schemas and masks. What compiling builds beyond them is counted by its steps.
uint64_t constraint_bytes(const Request& request, int vocab_size);

}  // namespace lockstep
