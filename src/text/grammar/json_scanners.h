#pragma once

// The spelling of JSON's strings and numbers, a byte at a time. Each accepts a byte only if a valid
// ending remains.

#include <cstdint>

namespace lockstep {

// What lies between a string's quotes: UTF-8, and escapes with their surrogates in pairs.
class StringScanner {
 public:
  // The closing quote is not pushed. After a false, the scanner is of no more use.
  bool push(char byte);

  bool between_characters() const { return state_ == State::kBetween; }
  bool after_backslash() const { return state_ == State::kEscape; }

 private:
  enum class State : uint8_t { kBetween, kUtf8, kEscape, kHex, kPairBackslash, kPairU };

  bool start_character(uint8_t byte);
  bool push_hex(char byte);

  State state_ = State::kBetween;
  uint8_t left_ = 0;  // Bytes or digits.
  uint8_t lowest_ = 0;
  uint8_t highest_ = 0;
  bool in_second_half_ = false;
  uint16_t unit_ = 0;
};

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
