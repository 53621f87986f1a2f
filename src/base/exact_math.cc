#include "base/exact_math.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace lockstep {
namespace {

// Each constant is split so that a whole multiple of its head is exact.
constexpr double kLn2Head = 0x1.62e42feep-1;
constexpr double kLn2Tail = 0x1.a39ef35793c76p-33;
constexpr double kHalfPiHead = 0x1.921fb5p0;
constexpr double kHalfPiTail = 0x1.110b4611a6263p-26;

}  // namespace

double exact_exp(double x) {
  if (!(x > -700)) return 0;
  x = std::min(x, 709.0);
  const double power = std::floor(x / kLn2Head + 0.5);
  const double rest = (x - power * kLn2Head) - power * kLn2Tail;
  double sum = 1;
  for (int term = 13; term >= 1; --term) sum = 1 + sum * (rest / term);
  return std::ldexp(sum, static_cast<int>(power));
}

double exact_log(double x) {
  int power = 0;
  double fraction = std::frexp(x, &power);
  if (fraction < 0.7071) {
    fraction *= 2;
    --power;
  }
  // log f = 2 atanh((f - 1) / (f + 1))
  const double ratio = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int term = 21; term >= 1; term -= 2) sum = 1.0 / term + sum * (ratio * ratio);
  return power * kLn2Head + (2 * ratio * sum + power * kLn2Tail);
}

SinCos exact_sincos(double angle) {
  const double quarters = std::floor(angle / (kPi / 2) + 0.5);
  const double rest = (angle - quarters * kHalfPiHead) - quarters * kHalfPiTail;
  const double square = rest * rest;
  double sin = 1;
  double cos = 1;
  for (int term = 16; term >= 2; term -= 2) {
    sin = 1 - sin * (square / (term * (term + 1)));
    cos = 1 - cos * (square / (term * (term - 1)));
  }
  sin *= rest;
  switch (static_cast<int64_t>(quarters) & 3) {
    case 0:
      return {sin, cos};
    case 1:
      return {cos, -sin};
    case 2:
      return {-sin, -cos};
    default:
      return {-cos, sin};
  }
}

}  // namespace lockstep
