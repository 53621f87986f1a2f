#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/text_file.h"
#include "text/tokenizer/byte_pair_encoder.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_names.h"

namespace lockstep {

// What a `tokenizer.json` defines.
struct TokenizerFile {
  std::vector<std::string> bytes;  // By id; empty for an id that is not defined.
  std::vector<std::string> names;  // The same, as the file writes them.
  std::vector<bool> is_added;      // By id.
  // Added tokens are cut out in two passes, those marked `normalized` in the second.
  std::array<TokenNames, 2> added;
  PreTokenizer pre_tokenizer;
  BytePairEncoder encoder;
};

// Reads a byte-level BPE tokenizer, and refuses by name any setting that it would not follow.
TokenizerFile read_tokenizer_file(const TextFile& text);

}  // namespace lockstep
