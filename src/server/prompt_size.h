#pragma once

#include <cstddef>

#include "lockstep/engine.h"

namespace lockstep {

// Tokenizing many megabytes takes seconds. These throw ContextOverflow at once for a text that
// would not fit the context even if each of its tokens were the longest.

void check_text_size(size_t bytes, const Engine& engine);
void check_text_size(const Conversation& conversation, const Engine& engine);

}  // namespace lockstep
