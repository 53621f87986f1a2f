#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Character {
  enum State { kValid, kInvalid, kUnfinished };

  State state;
  size_t length;  // Unless valid: the bytes that one U+FFFD replaces, as Unicode recommends.
  char32_t code;
};

// Reads the first character of `bytes`, which is not empty.
Utf8Character first_character(std::string_view bytes);

void append_character(char32_t code, std::string& text);

// The offset of the first byte that is no part of a whole character, or npos.
size_t find_invalid_utf8(std::string_view bytes);

// Appends `bytes` with U+FFFD for what is invalid, but not an unfinished last character.
// Returns the number of bytes taken.
size_t append_whole_characters(std::string_view bytes, std::string& text);

// The start of `text`, short and valid, for quoting in a message.
std::string excerpt(std::string_view text);

}  // namespace lockstep
