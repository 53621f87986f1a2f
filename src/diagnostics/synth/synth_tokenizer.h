#pragma once

#include <string>

#include "checkpoint/config.h"

namespace lockstep {

// The text of a tokenizer.json with exactly vocab_size entries: DeepSeek's control tokens and
// pre-tokenizer, the 256 bytes, and made-up words. Refuses a vocabulary too small for them.
std::string synthetic_tokenizer_json(const Config& config);
std::string synthetic_tokenizer_config_json(const Config& config);

}  // namespace lockstep
