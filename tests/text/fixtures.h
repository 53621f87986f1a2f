#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "text/chat/prompt_format.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep::testing {

using Tokens = std::vector<int32_t>;

// The toy tokenizer: ids 0 to 255 are the bytes, then come these.
enum ToyToken : int32_t { kAa = 256, kAb, kBc, kAbc, kSpaces, kToyBos = 300, kToyEos };

std::string toy_tokenizer_json();
Tokenizer tokenizer_from(std::string_view json);
// Needs the reference material.
Tokenizer official_tokenizer();

// Replaces each `from`, of which there must be one at least.
std::string replaced(std::string text, std::string_view from, std::string_view to);

// A model folder with the toy tokenizer and short prompt texts.
class ToyModel {
 public:
  ToyModel();

  const std::filesystem::path& folder() const { return folder_.path(); }

  // Decodes with a short form for each control token, such as [U] for the user's.
  std::string show(const Tokens& tokens) const;
  Prompt prompt_for(std::string_view request) const;
  std::string render(std::string_view request) const { return show(prompt_for(request).tokens); }

  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());

 private:
  TempDir folder_;
};

}  // namespace lockstep::testing
