#pragma once

#include <memory>
#include <mutex>

#include "engine/api/choice.h"
#include "engine/loaded_model.h"
#include "text/chat/prompt_format.h"
#include "text/grammar/token_trie.h"

namespace lockstep {

// Turns requests into sequences: the part of the engine that knows text. Threads may share it.
class FrontEnd {
 public:
  struct Prepared {
    std::shared_ptr<Stream::State> stream;
    std::vector<std::shared_ptr<Sequence>> choices;
  };

  // Needs no weights in memory.
  explicit FrontEnd(const LoadedModel& model);

  // Throws RequestError.
  Prepared prepare(Request request) const;

  const Tokenizer tokenizer;
  const PromptFormat format;
  const ModelInfo info;

 private:
  FrontEnd(const LoadedModel& model, const ModelTexts& texts);

  Prompt render(const Conversation& conversation) const;
  // Built for the first request that needs it.
  std::shared_ptr<const TokenTrie> trie() const;

  mutable std::once_flag trie_built_;
  mutable std::shared_ptr<const TokenTrie> trie_;
};

}  // namespace lockstep
