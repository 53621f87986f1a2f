#pragma once

// The spelling of JSON's strings and numbers, a byte at a time. Each accepts a byte only if a valid
// ending remains.

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

// What lies between a string's quotes: UTF-8, and escapes with their surrogates in pairs.
class StringScanner {
 public:
  // The closing quote is not pushed. After a false, the scanner is of no more use.
  bool push(char byte);

  bool between_characters() const { return state_ == State::kBetween; }
  bool after_backslash() const { return state_ == State::kEscape; }
  bool in_hex_escape() const { return state_ == State::kHex; }
  // The character that has just ended, or the range of those that the open one may become. Not
  // for right after a backslash, nor for a surrogate pair.
  char32_t lowest_code() const { return code_with(lowest_, 0); }
  char32_t highest_code() const { return code_with(highest_, ~char32_t{0}); }

 private:
  enum class State : uint8_t { kBetween, kUtf8, kEscape, kHex, kPairBackslash, kPairU };

  bool start_character(uint8_t byte);
  bool push_hex(char byte);
  char32_t code_with(uint8_t next_byte, char32_t rest) const {
    if (state_ == State::kBetween) return code_;
    const bool is_utf8 = state_ == State::kUtf8;
    const int bits = is_utf8 ? 6 * (left_ - 1) : 4 * left_;
    return (is_utf8 ? code_ << 6 | (next_byte & 0x3F) : code_) << bits |
           (rest & ((1U << bits) - 1));
  }

  State state_ = State::kBetween;
  uint8_t left_ = 0;  // Bytes or digits.
  uint8_t lowest_ = 0;
  uint8_t highest_ = 0;
  bool in_second_half_ = false;
  char32_t code_ = 0;  // Its bits so far.
};

// What a string stands for, which is spelled as Python prints it, with its quotes.
std::string text_of_string(std::string_view spelled);

// Runs of digits are bounded, so that a model cannot stall and every number fits a double.
class NumberScanner {
 public:
  static constexpr int kMaxDigits = 64;

  // Once false, always false.
  bool push(char byte);

  bool is_integer() const { return part_ == Part::kWhole; }
  bool complete() const { return part_ != Part::kFailed && digits_ > 0; }

 private:
  enum class Part : uint8_t { kWhole, kFraction, kExponent, kFailed };

  bool advance(char byte);

  Part part_ = Part::kWhole;
  char sign_ = 0;  // Of this part.
  uint8_t digits_ = 0;
  bool starts_with_zero_ = false;
};

}  // namespace lockstep
