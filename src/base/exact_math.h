#pragma once

namespace lockstep {

// Elementary functions made of IEEE operations alone, so that they give the same bits with every C
// library and CPU. They are accurate to a few units in the last place of a double.

inline constexpr double kPi = 3.14159265358979323846;

// Zero below -700.
double exact_exp(double x);
// For a positive, finite x.
double exact_log(double x);

struct SinCos {
  double sin;
  double cos;
};
// For an angle below 2^27 in magnitude.
SinCos exact_sincos(double angle);

}  // namespace lockstep
