#pragma once

#include "diagnostics/perplexity/spool.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

// The tokens of a file or a pipe of any length, which is never in memory whole.
struct LongText {
  // Stops after `most` tokens. Control tokens are recognised by name. A byte-order mark or a `bos`
  // at the start is left out.
  LongText(const std::filesystem::path& path, const Tokenizer& tokenizer, int32_t bos,
           int64_t most);

  Spool<int32_t> tokens;
  uint64_t bytes = 0;  // that the tokens spell
};

}  // namespace lockstep
