#include "text/grammar/json_scanners.h"

#include <charconv>

#include "text/utf8.h"

namespace lockstep {
namespace {

// Zero unless a backslash and this letter are a whole escape.
char32_t unescaped(char letter) {
  const size_t at = std::string_view(R"("\/bfnrt)").find(letter);
  return at == std::string_view::npos ? 0 : U"\"\\/\b\f\n\r\t"[at];
}

}  // namespace

std::string text_of_string(std::string_view spelled) {
  std::string text;
  StringScanner scanner;
  for (const char byte : spelled.substr(1, spelled.size() - 2)) {
    scanner.push(byte);
    if (scanner.between_characters()) append_character(scanner.lowest_code(), text);
  }
  return text;
}

bool StringScanner::push(char byte) {
  const auto value = static_cast<uint8_t>(byte);
  switch (state_) {
    case State::kBetween:
      return start_character(value);
    case State::kUtf8:
      if (value < lowest_ || value > highest_) return false;
      code_ = code_ << 6 | (value & 0x3F);
      lowest_ = 0x80;
      highest_ = 0xBF;
      if (--left_ == 0) state_ = State::kBetween;
      return true;
    case State::kEscape:
    case State::kPairU:
      in_second_half_ = state_ == State::kPairU;
      state_ = byte == 'u' ? State::kHex : State::kBetween;
      left_ = 4;
      code_ = 0;
      if (byte == 'u') return true;
      code_ = unescaped(byte);
      return !in_second_half_ && code_ != 0;
    case State::kHex:
      return push_hex(byte);
    case State::kPairBackslash:
      state_ = State::kPairU;
      return byte == '\\';
  }
  return false;
}

bool StringScanner::start_character(uint8_t byte) {
  if (byte == '\\') state_ = State::kEscape;
  code_ = byte;
  if (byte < 0x80) return byte >= 0x20;
  state_ = State::kUtf8;
  left_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  code_ = byte & (0x3F >> left_);
  // The second byte rules out overlong forms, surrogates, and codes beyond U+10FFFF.
  lowest_ = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
  highest_ = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
  return byte >= 0xC2 && byte <= 0xF4;
}

bool StringScanner::push_hex(char byte) {
  unsigned digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ptr == &byte) return false;
  code_ = code_ * 16 + digit;
  --left_;
  if (left_ == 3) return !in_second_half_ || code_ == 0xD;
  if (left_ == 2) return in_second_half_ == (code_ >= 0xDC && code_ <= 0xDF);
  if (left_ == 0) {
    state_ = code_ >= 0xD800 && code_ < 0xDC00 ? State::kPairBackslash : State::kBetween;
  }
  return true;
}

bool NumberScanner::push(char byte) {
  if (part_ != Part::kFailed && !advance(byte)) part_ = Part::kFailed;
  return part_ != Part::kFailed;
}

bool NumberScanner::advance(char byte) {
  if (byte >= '0' && byte <= '9') {
    if (part_ == Part::kWhole && starts_with_zero_) return false;
    starts_with_zero_ = digits_ == 0 && byte == '0';
    return ++digits_ <= (part_ != Part::kExponent ? kMaxDigits : sign_ == '-' ? 3 : 2);
  }
  if (digits_ == 0) {
    const bool is_sign =
        (byte == '-' && part_ != Part::kFraction) || (byte == '+' && part_ == Part::kExponent);
    if (!is_sign || sign_ != 0) return false;
    sign_ = byte;
    return true;
  }
  const Part next = byte == '.' ? Part::kFraction : Part::kExponent;
  if (next <= part_ || (byte != '.' && byte != 'e' && byte != 'E')) return false;
  part_ = next;
  sign_ = 0;
  digits_ = 0;
  return true;
}

}  // namespace lockstep
