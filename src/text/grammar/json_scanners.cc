#include "text/grammar/json_scanners.h"

#include <charconv>
#include <string_view>

namespace lockstep {

bool StringScanner::push(char byte) {
  const auto value = static_cast<uint8_t>(byte);
  switch (state_) {
    case State::kBetween:
      return start_character(value);
    case State::kUtf8:
      if (value < lowest_ || value > highest_) return false;
      lowest_ = 0x80;
      highest_ = 0xBF;
      if (--left_ == 0) state_ = State::kBetween;
      return true;
    case State::kEscape:
    case State::kPairU:
      in_second_half_ = state_ == State::kPairU;
      state_ = byte == 'u' ? State::kHex : State::kBetween;
      left_ = 4;
      unit_ = 0;
      return byte == 'u' || (!in_second_half_ &&
                             std::string_view(R"("\/bfnrt)").find(byte) != std::string_view::npos);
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
  if (byte < 0x80) return byte >= 0x20;
  state_ = State::kUtf8;
  left_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  // The second byte rules out overlong forms, surrogates, and codes beyond U+10FFFF.
  lowest_ = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
  highest_ = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
  return byte >= 0xC2 && byte <= 0xF4;
}

bool StringScanner::push_hex(char byte) {
  unsigned digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ptr == &byte) return false;
  unit_ = static_cast<uint16_t>(unit_ * 16 + digit);
  --left_;
  if (left_ == 3) return !in_second_half_ || unit_ == 0xD;
  if (left_ == 2) return in_second_half_ == (unit_ >= 0xDC && unit_ <= 0xDF);
  if (left_ == 0) {
    state_ = unit_ >= 0xD800 && unit_ < 0xDC00 ? State::kPairBackslash : State::kBetween;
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
