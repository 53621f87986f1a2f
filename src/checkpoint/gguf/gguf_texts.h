#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_file.h"

namespace lockstep {

// In its keys, or as a tokenizer.json beside it.
bool has_gguf_tokenizer(const GgufFile& gguf);

// The tokenizer and the sampling defaults as the official files would give them, the chat template
// under its key, and any other text from beside the file.
ModelTexts read_gguf_texts(const GgufFile& gguf);

}  // namespace lockstep
