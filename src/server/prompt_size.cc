#include "server/prompt_size.h"

#include <algorithm>
#include <utility>

#include "engine/api/overflow.h"
#include "text/chat/turns.h"

namespace lockstep {

void check_text_size(size_t bytes, const Engine& engine) {
  const ModelInfo& model = engine.info();
  if (std::cmp_less_equal(bytes, model.max_model_len)) return;
  size_t longest = 1;
  for (int32_t token = 0; token < model.vocab_size; ++token) {
    longest = std::max(longest, engine.token_bytes(token).size());
  }
  const size_t fewest_tokens = bytes / longest;
  if (std::cmp_greater(fewest_tokens, model.max_model_len)) {
    throw ContextOverflow(fewest_tokens, model.max_model_len, " or more");
  }
}

void check_text_size(const Conversation& conversation, const Engine& engine) {
  // The turns leave out what the format drops.
  const Turns turns = arrange_turns(conversation, engine.info().chat_format);
  size_t bytes = 0;
  for (const Message& turn : turns.messages) bytes += turn.content.size();
  check_text_size(bytes, engine);
}

}  // namespace lockstep
