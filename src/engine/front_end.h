#pragma once

#include "engine/choice.h"
#include "engine/loaded_model.h"
#include "text/prompt_format.h"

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
};

}  // namespace lockstep
