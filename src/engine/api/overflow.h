#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <string_view>

#include "lockstep/error.h"

namespace lockstep {

// The refusal of a prompt that does not fit the context, with its numbers for those who reword it.
class ContextOverflow : public RequestError {
 public:
  // `remark` follows the length, as in " or more".
  ContextOverflow(size_t prompt_tokens, int max_model_len, std::string_view remark)
      : RequestError(Kind::kContextLength, "prompt",
                     fmt::format("This model's maximum context length is {} tokens. The prompt has "
                                 "{}{}. Shorten it, or raise --max-model-len and, if need be, "
                                 "--kv-cache-memory.",
                                 max_model_len, prompt_tokens, remark)),
        length(prompt_tokens),
        limit(static_cast<size_t>(max_model_len)) {}

  size_t length;
  size_t limit;
};

}  // namespace lockstep
