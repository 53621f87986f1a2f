#include "text/utf8.h"

#include <cstdint>

namespace lockstep {

Utf8Character first_character(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Utf8Character::kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Character::kInvalid, 1, 0};

  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Utf8Character::kUnfinished, i, 0};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Character::kInvalid, i, 0};
    code = code << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Character::kValid, length, code};
}

void append_character(char32_t code, std::string& text) {
  constexpr uint8_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[following] | code >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80 | (code >> (6 * following) & 0x3F));
}

size_t find_invalid_utf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const Utf8Character character = first_character(bytes.substr(at));
    if (character.state != Utf8Character::kValid) return at;
    at += character.length;
  }
  return std::string_view::npos;
}

size_t append_whole_characters(std::string_view bytes, std::string& text) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Utf8Character character = first_character(bytes.substr(at));
    if (character.state == Utf8Character::kUnfinished) break;
    text += character.state == Utf8Character::kValid ? bytes.substr(at, character.length)
                                                     : kReplacementCharacter;
    at += character.length;
  }
  return at;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMaxLength = 60;
  std::string start;
  if (append_whole_characters(text.substr(0, kMaxLength), start) < text.size()) start += "...";
  return start;
}

}  // namespace lockstep
