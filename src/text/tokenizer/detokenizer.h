#pragma once

#include <cstdint>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// Decodes a stream of tokens. Each piece is valid UTF-8, and together they equal
// Tokenizer::decode of all the tokens. The tokenizer must outlive it.
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  // The characters that `token` completes.
  std::string push(int32_t token);
  // U+FFFD if a character was left unfinished. A new stream may follow.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  std::string unfinished_;
};

}  // namespace lockstep
