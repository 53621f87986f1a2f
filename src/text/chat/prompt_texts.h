#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/text_file.h"
#include "lockstep/conversation.h"
#include "lockstep/options.h"

namespace lockstep {

// The prompt's long texts, which differ between checkpoints of one shape. Each comes from the
// checkpoint's `prompt_strings.json`, else a GGUF file's template, else the encoder in its
// `encoding/`, else our own wording. They are read when one is first needed, so that plain chats
// need none of these.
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

  PromptTexts(ChatFormat format, FindText find, std::optional<ChatVersion> version = {})
      : format_(format), version_(version), find_(std::move(find)) {}

  std::optional<ChatVersion> version() const { return version_; }

  // Warns the first time that our own wording stands in. Threads may share one.
  std::string get(Name name) const;

 private:
  void read() const;

  ChatFormat format_;
  std::optional<ChatVersion> version_;
  FindText find_;
  mutable std::mutex mutex_;
  mutable std::optional<Texts> texts_;
  mutable std::string encoder_fault_;  // why a text is lacking, for the warning
  mutable std::string encoder_download_;
};

// The first source that has both of 0731's effort texts. Empty if none has.
std::string source_of_final_efforts(const FindText& find);

}  // namespace lockstep
