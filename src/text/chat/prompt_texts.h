#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/text_file.h"
#include "lockstep/conversation.h"

namespace lockstep {

// The prompt's long texts, which differ between checkpoints of one shape. Each comes from the
// checkpoint's `prompt_strings.json`, else the encoder in its `encoding/`, else our own wording.
// They are read when one is first needed, so that plain chats need neither file.
class PromptTexts {
 public:
  enum Name {
    kToolsHead,
    kToolsTail,
    kSchemaHead,
    kSchemaTail,
    kHighEffort,  // This and the next are V4's.
    kMaxEffort,
    kEffortHead,  // This and the next stand around V4.1's number.
    kEffortTail,
    kCount
  };
  using Texts = std::array<std::optional<std::string>, kCount>;

  PromptTexts(ChatFormat format, FindText find) : format_(format), find_(std::move(find)) {}

  // Warns the first time that our own wording stands in. Threads may share one.
  std::string get(Name name) const;

 private:
  void read() const;

  ChatFormat format_;
  FindText find_;
  mutable std::mutex mutex_;
  mutable std::optional<Texts> texts_;
  mutable std::string encoder_fault_;  // why a text is lacking, for the warning
};

}  // namespace lockstep
