#pragma once

// The small floats that formats are made of, one at a time.

#include <cmath>

#include "formats/layout.h"

namespace lockstep {

// Device code cannot call std::bit_cast.
LOCKSTEP_HOST_DEVICE inline float float_of_bits(uint32_t bits) {
  return element_at<float>(&bits, 0);
}
LOCKSTEP_HOST_DEVICE inline uint32_t bits_of_float(float x) { return element_at<uint32_t>(&x, 0); }

// The decoders ignore the bits above their code.

LOCKSTEP_HOST_DEVICE inline float decode_bf16(uint32_t code) { return float_of_bits(code << 16); }

// Byte 0 stands for 2^-127 and is read as zero.
LOCKSTEP_HOST_DEVICE inline float decode_e8m0(uint32_t code) {
  return float_of_bits((code & 0xFF) << 23);
}

template <int kExponentBits, int kMantissaBits, int kBias>
LOCKSTEP_HOST_DEVICE float decode_small_float(uint32_t code) {
  const uint32_t mantissa = code % (1U << kMantissaBits);
  const uint32_t exponent = (code >> kMantissaBits) % (1U << kExponentBits);
  const uint32_t units =
      exponent == 0 ? mantissa : (mantissa | 1U << kMantissaBits) << (exponent - 1);
  const float size = static_cast<float>(units) * decode_e8m0(128 - kBias - kMantissaBits);
  return (code >> (kExponentBits + kMantissaBits) & 1) != 0 ? -size : size;
}

// The code for NaN is refused when weights are packed, and no encoder writes it.
LOCKSTEP_HOST_DEVICE inline float decode_e4m3(uint32_t code) {
  return decode_small_float<4, 3, 7>(code);
}
LOCKSTEP_HOST_DEVICE inline float decode_e2m1(uint32_t code) {
  return decode_small_float<2, 1, 1>(code);
}

LOCKSTEP_HOST_DEVICE inline float decode_f16(uint32_t code) {
  const uint32_t magnitude = code & 0x7FFF;
  const uint32_t rebias = magnitude < 0x7C00 ? 112 : 224;  // infinities and NaNs stay so
  const float size = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                       : float_of_bits((magnitude << 13) + (rebias << 23));
  return float_of_bits(bits_of_float(size) | (code & 0x8000) << 16);
}

// The encoders take a finite value in the format's range, and round to nearest, ties to even.

LOCKSTEP_HOST_DEVICE inline uint16_t encode_bf16(float x) {
  const uint32_t bits = bits_of_float(x);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

template <int kExponentBits, int kMantissaBits, int kBias>
LOCKSTEP_HOST_DEVICE uint8_t encode_small_float(float x) {
  constexpr uint32_t kLeastNormal = 128 - kBias;
  const uint32_t own = bits_of_float(x) >> 23 & 0xFF;
  const uint32_t exponent = own < kLeastNormal ? kLeastNormal : own;
  // Steps of the binade; the last carries into the exponent.
  const auto steps =
      static_cast<uint32_t>(rintf(fabsf(x) * decode_e8m0(254 + kMantissaBits - exponent)));
  return static_cast<uint8_t>(bits_of_float(x) >> 31 << (kExponentBits + kMantissaBits) |
                              (((exponent - kLeastNormal) << kMantissaBits) + steps));
}

LOCKSTEP_HOST_DEVICE inline uint8_t encode_e4m3(float x) { return encode_small_float<4, 3, 7>(x); }
LOCKSTEP_HOST_DEVICE inline uint8_t encode_e2m1(float x) { return encode_small_float<2, 1, 1>(x); }

// The smallest power of two that is at least `x`.
LOCKSTEP_HOST_DEVICE inline uint32_t encode_e8m0_above(float x) {
  return (bits_of_float(x) + 0x7FFFFF) >> 23 & 0xFF;
}

LOCKSTEP_HOST_DEVICE inline float largest_magnitude(const float* x, int n) {
  float largest = 0;
  for (int i = 0; i < n; ++i) largest = fmaxf(largest, fabsf(x[i]));
  return largest;
}

}  // namespace lockstep
