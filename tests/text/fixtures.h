#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "text/chat/prompt_format.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

inline void PrintTo(ChatFormat format, std::ostream* out) {
  *out << (format == ChatFormat::kV4 ? "V4" : "V41");
}

}  // namespace lockstep

namespace lockstep::testing {

using Tokens = std::vector<int32_t>;

// The toy tokenizer: ids 0 to 255 are the bytes, then come these.
enum ToyToken : int32_t { kAa = 256, kAb, kBc, kAbc, kSpaces, kToyBos = 300, kToyEos };

std::string toy_tokenizer_json(ChatFormat format = ChatFormat::kV4);
Tokenizer tokenizer_from(std::string_view json);
// Needs the reference material.
Tokenizer official_tokenizer(ChatFormat format = ChatFormat::kV4);

// Replaces each `from`, of which there must be one at least.
std::string replaced(std::string text, std::string_view from, std::string_view to);

// A model folder with the toy tokenizer and short prompt texts.
class ToyModel {
 public:
  explicit ToyModel(ChatFormat format = ChatFormat::kV4);

  const std::filesystem::path& folder() const { return folder_.path(); }
  PromptFormat format() const { return {format_, tokenizer, texts_in(folder())}; }

  // Decodes with a short form for each control token, such as [U] for the user's.
  std::string show(const Tokens& tokens) const;
  Prompt prompt_for(std::string_view request) const;
  std::string render(std::string_view request) const { return show(prompt_for(request).tokens); }

  const Tokenizer tokenizer;

 private:
  ChatFormat format_;
  TempDir folder_;
};

// Runs once in each format.
class ChatFormatTest : public ::testing::TestWithParam<ChatFormat> {
 protected:
  const std::string calls_tag = GetParam() == ChatFormat::kV4 ? "tool_calls" : " calls";
  const std::string invoke_tag = GetParam() == ChatFormat::kV4 ? "invoke" : " invoke";
  const std::string parameter_tag = GetParam() == ChatFormat::kV4 ? "parameter" : " parameter";
};

#define INSTANTIATE_IN_BOTH_FORMATS(suite)                                                \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(ChatFormat::kV4, ChatFormat::kV41), \
                           ::testing::PrintToStringParamName())

}  // namespace lockstep::testing
