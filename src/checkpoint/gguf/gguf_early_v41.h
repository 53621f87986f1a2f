#pragma once

// V4.1 was converted before llama.cpp had named its parts. Such files have other keys, may hold the
// Engram hash's constants as tensors, and may leave the Engram tables to a file of their own.

#include "checkpoint/gguf/gguf_set.h"

namespace lockstep {

// `set` with llama.cpp's keys, and with the tables of a file beside it if it has none. Its tensors
// keep their names. A set of V4 is returned as it is.
GgufSet with_early_v41_parts(GgufSet set);

}  // namespace lockstep
