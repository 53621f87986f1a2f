#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_file.h"

namespace lockstep {

struct TokenizerFile;

// A byte-level BPE tokenizer. It never changes, so threads may share one, and copies are cheap.
class Tokenizer {
 public:
  explicit Tokenizer(const TextFile& tokenizer_json);

  // Recognises added tokens by their names, and adds none. Both encoders refuse invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  // Never yields an added token: its name is spelled with ordinary ones.
  std::vector<int32_t> encode_plain(std::string_view text) const;

  // Perhaps only part of a character. Empty for an id that the file does not define.
  std::string_view bytes_of(int32_t token) const;
  // Valid UTF-8, with U+FFFD for invalid bytes. Added tokens give their names.
  std::string decode(std::span<const int32_t> tokens) const;

  std::optional<int32_t> find(std::string_view added_token) const;
  size_t longest_token_bytes() const { return longest_token_bytes_; }
  bool is_added(int32_t token) const;
  // One more than the highest id.
  int size() const;
  // By id, as the file writes them. Empty for an id that it does not define.
  std::span<const std::string> token_names() const;

 private:
  std::shared_ptr<const TokenizerFile> file_;
  size_t longest_token_bytes_ = 1;
};

}  // namespace lockstep
