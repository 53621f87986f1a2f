#pragma once

#include <array>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace lockstep {

// The prompt's long texts, which differ between checkpoints of one shape. Each comes from the
// folder's `prompt_strings.json`, else its `encoding/encoding_dsv4.py`, else our own wording.
// They are read when one is first needed, so that plain chats need neither file.
class PromptTexts {
 public:
  enum Name { kToolsHead, kToolsTail, kSchemaHead, kSchemaTail, kHighEffort, kMaxEffort, kCount };
  using Texts = std::array<std::optional<std::string>, kCount>;

  explicit PromptTexts(std::filesystem::path model_folder) : folder_(std::move(model_folder)) {}

  // Warns the first time that our own wording stands in. Threads may share one.
  std::string get(Name name) const;

 private:
  std::filesystem::path folder_;
  mutable std::mutex mutex_;
  mutable std::optional<Texts> texts_;
};

}  // namespace lockstep
