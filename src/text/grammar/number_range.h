#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// A number exactly as it is written: 0.`digits` times 10 to the power of `point`.
struct Decimal {
  Decimal() = default;
  // Of a JSON number, or of the start of one.
  explicit Decimal(std::string_view text);

  std::strong_ordering operator<=>(const Decimal& other) const;
  bool operator==(const Decimal&) const = default;
  Decimal operator-() const;
  // The number of digits after the decimal point, or minus that of the zeros before it.
  int places() const { return static_cast<int>(digits.size()) - point; }

  bool negative = false;
  std::string digits;  // No zero is at either end, so 0 has none.
  int point = 0;
};

struct NumberDemand {
  enum Kind { kAtLeast, kAbove, kAtMost, kBelow, kMultipleOf };

  Kind kind = kAtLeast;
  Decimal number;
};

// The numbers that meet some demands, by decimal arithmetic. An open bound is moved to the next
// double, so that a number also meets it after it is parsed.
class NumberRange {
 public:
  static constexpr int kMaxStepPlaces = 12;  // Of a multipleOf, which is positive.

  NumberRange(const std::vector<NumberDemand>& demands, bool of_integers);

  bool is_empty() const { return !may_start("-") && !may_start(""); }
  bool contains(const Decimal& number) const;
  // Of a range of integers: all of them, unless there are over `limit`.
  std::optional<std::vector<std::string>> integers(size_t limit) const;
  // Whether this start of a number can be completed. It must be well formed, and an empty one
  // stands for those without a sign. Only a start that needs no exponent may go on to one.
  bool may_start(std::string_view text) const;

 private:
  __extension__ using Wide = __int128;

  // In units of the last place, up to a limit beyond any bound.
  Wide scaled(const Decimal& number, bool round_up) const;
  void set_step(const std::vector<NumberDemand>& demands, bool of_integers);
  bool multiple_may_start(bool negative, std::string_view digits) const;
  bool real_may_start(bool negative, std::string_view digits) const;
  bool exponent_may_start(Decimal number, std::string_view exponent) const;

  // With a step, the numbers are whole multiples of it, in units of the last of `places_`.
  Wide step_ = 0;
  int places_ = 0;
  Wide least_ = 0;
  Wide most_ = 0;
  // Without one.
  Decimal lowest_{"-1e309"};
  Decimal highest_{"1e309"};
};

}  // namespace lockstep
