#include "text/grammar/number_range.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "text/grammar/json_scanners.h"

namespace lockstep {
namespace {

constexpr int kIntegerDigits = 36;  // A hundred times as much fits 128 bits.
constexpr int kDoubleDigits = 15;   // A double keeps so many apart.

Decimal next_double(const Decimal& number, double toward) {
  const std::string text =
      fmt::format("{}0.{}0e{}", number.negative ? "-" : "", number.digits, number.point);
  double value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
    return number;
  value = std::nextafter(value, toward);
  return std::isfinite(value) ? Decimal(fmt::format("{}", value))
                              : Decimal(value > 0 ? "1e309" : "-1e309");
}

// Whether `bound` has the digits of `start`, down to the `places` that are written of it.
bool goes_on_to(const Decimal& start, int places, Decimal bound) {
  bound.digits.resize(std::clamp<int>(bound.point + places, 0, bound.digits.size()));
  bound.digits.erase(bound.digits.find_last_not_of('0') + 1);
  return bound.digits == start.digits && (start.digits.empty() || bound.point == start.point);
}

}  // namespace

Decimal::Decimal(std::string_view text) : negative(text.starts_with('-')) {
  const size_t exponent_at = std::min(text.find_first_of("eE"), text.size());
  bool in_fraction = false;
  for (const char byte : text.substr(0, exponent_at)) {
    in_fraction = in_fraction || byte == '.';
    if (byte < '0') continue;
    if (!in_fraction) ++point;
    if (byte == '0' && digits.empty()) {
      --point;
    } else {
      digits += byte;
    }
  }
  digits.erase(digits.find_last_not_of('0') + 1);
  const size_t start = std::min(text.find_first_not_of("eE+", exponent_at), text.size());
  int exponent = 0;
  std::from_chars(text.data() + start, text.data() + text.size(), exponent);
  point = digits.empty() ? 0 : point + exponent;
  negative = negative && !digits.empty();
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (negative != other.negative) return other.negative <=> negative;
  const Decimal& left = negative ? other : *this;
  const Decimal& right = negative ? *this : other;
  if (left.digits.empty() || right.digits.empty() || left.point == right.point) {
    return left.digits <=> right.digits;
  }
  return left.point <=> right.point;
}

Decimal Decimal::operator-() const {
  Decimal opposite = *this;
  opposite.negative = !negative && !digits.empty();
  return opposite;
}

NumberRange::NumberRange(const std::vector<NumberDemand>& demands, bool of_integers) {
  set_step(demands, of_integers);
  for (const auto& [kind, number] : demands) {
    if (kind == NumberDemand::kAtLeast) {
      least_ = std::max(least_, scaled(number, true));
      lowest_ = std::max(lowest_, number);
    } else if (kind == NumberDemand::kAbove) {
      least_ = std::max(least_, scaled(number, false) + 1);
      lowest_ = std::max(lowest_, next_double(number, HUGE_VAL));
    } else if (kind == NumberDemand::kAtMost) {
      most_ = std::min(most_, scaled(number, false));
      highest_ = std::min(highest_, number);
    } else if (kind == NumberDemand::kBelow) {
      most_ = std::min(most_, scaled(number, true) - 1);
      highest_ = std::min(highest_, next_double(number, -HUGE_VAL));
    }
  }
}

void NumberRange::set_step(const std::vector<NumberDemand>& demands, bool of_integers) {
  std::vector<Decimal> steps;
  if (of_integers) steps.emplace_back("1");
  for (const auto& [kind, number] : demands) {
    if (kind != NumberDemand::kMultipleOf) continue;
    steps.push_back(number);
    places_ = std::max(places_, number.places());
  }
  most_ = 1;
  for (int digit = of_integers ? kIntegerDigits : kDoubleDigits; digit > 0; --digit) most_ *= 10;
  least_ = -(--most_);
  for (const Decimal& number : steps) {
    const Wide step = std::max<Wide>(scaled(number, true), 1);
    Wide divisor = step;
    for (Wide rest = step_; rest != 0;) divisor = std::exchange(rest, divisor % rest);
    const Wide factor = step_ == 0 ? 1 : step_ / divisor;
    step_ = factor > most_ / step ? most_ + 1 : factor * step;
  }
}

NumberRange::Wide NumberRange::scaled(const Decimal& number, bool round_up) const {
  const int length = std::min(number.point + places_, kIntegerDigits + 1);
  Wide value = 0;
  for (int at = 0; at < length; ++at) {
    value = value * 10 + (at < std::ssize(number.digits) ? number.digits[at] - '0' : 0);
  }
  if (number.places() > places_ && round_up != number.negative) ++value;
  return number.negative ? -value : value;
}

bool NumberRange::contains(const Decimal& number) const {
  if (step_ == 0) return number >= lowest_ && number <= highest_;
  const Wide value = scaled(number, true);
  return number.places() <= places_ && value >= least_ && value <= most_ && value % step_ == 0;
}

std::optional<std::vector<std::string>> NumberRange::integers(size_t limit) const {
  Wide unit = 1;
  for (int place = 0; place < places_; ++place) unit *= 10;
  std::vector<std::string> all;
  for (Wide value = least_ - least_ % step_; value <= most_; value += step_) {
    if (all.size() == limit) return {};
    if (value >= least_) all.push_back(fmt::format("{}", value / unit));
  }
  return all;
}

bool NumberRange::may_start(std::string_view text) const {
  if (const size_t at = text.find_first_of("eE"); at != std::string_view::npos) {
    return step_ == 0 && exponent_may_start(Decimal(text.substr(0, at)), text.substr(at + 1));
  }
  const bool negative = text.starts_with('-');
  text.remove_prefix(negative ? 1 : 0);
  return step_ == 0 ? real_may_start(negative, text) : multiple_may_start(negative, text);
}

// This and the next work on magnitudes, and leave out a negative zero.
bool NumberRange::multiple_may_start(bool negative, std::string_view digits) const {
  const Wide least = negative ? std::max<Wide>(1, -most_) : std::max<Wide>(0, least_);
  const Wide most = negative ? -least_ : most_;
  const auto has_multiple = [&](Wide first, Wide last) {
    first = std::max(first, least);
    last = std::min(last, most);
    return first <= last && last - last % step_ >= first;
  };
  if (digits.empty()) return has_multiple(least, most);
  const Decimal start(digits);
  if (start.places() > places_) return false;
  const size_t point = digits.find('.');
  const int written = point == std::string_view::npos ? 0 : digits.size() - point - 1;
  Wide width = 1;
  for (int place = written; place < places_; ++place) width *= 10;
  for (Wide first = scaled(start, true); first <= most; first *= 10, width *= 10) {
    if (has_multiple(first, first + width - 1)) return true;
    if (point != std::string_view::npos || first == 0) break;
  }
  return false;
}

bool NumberRange::real_may_start(bool negative, std::string_view digits) const {
  // All the digits of a double from here up can be written without an exponent.
  static const Decimal tiny("1e-40");
  const Decimal zero;
  Decimal least = std::max(zero, negative ? -highest_ : lowest_);
  if (negative || least != zero) least = std::max(least, tiny);
  const Decimal most = negative ? -lowest_ : highest_;
  if (least > most || least.point > NumberScanner::kMaxDigits) return false;
  if (digits.empty()) return true;

  Decimal start(digits);
  const auto reaches = [&](int places) {
    return start <= most && (start >= least || goes_on_to(start, places, least));
  };
  const size_t point = digits.find('.');
  if (point != std::string_view::npos) return reaches(digits.size() - point - 1);
  if (start == zero) return reaches(0);
  for (int places = 0; start.point <= NumberScanner::kMaxDigits && start <= most; --places) {
    if (reaches(places)) return true;
    ++start.point;
  }
  return false;
}

bool NumberRange::exponent_may_start(Decimal number, std::string_view exponent) const {
  const int point = number.point;
  const auto holds = [&](int power) {
    if (!number.digits.empty()) number.point = point + power;
    return contains(number);
  };
  const int sign = exponent.starts_with('-') ? -1 : 1;
  const std::string_view digits =
      exponent.substr(std::min(exponent.find_first_not_of("+-"), exponent.size()));
  if (digits.size() > 2) return false;
  int written = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), written);
  if (holds(sign * written)) return true;
  const int endings = digits.empty() ? 100 : digits.size() == 1 ? 10 : 0;
  for (int rest = 0; rest < endings; ++rest) {
    if (holds(sign * (written * 10 + rest)) || (exponent.empty() && holds(-rest))) return true;
  }
  return false;
}

}  // namespace lockstep
