#pragma once

// Seeded inputs, guarded outputs, and the comparison of instruction sets.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "kernels/kernels.h"

namespace lockstep::testing {

using FloatRow = std::vector<float>;

// The largest relative error of one rounding to float.
inline constexpr double kRounding = 0x1p-24;
inline constexpr float kInfinite = std::numeric_limits<float>::infinity();
inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

class Draws {
 public:
  explicit Draws(uint32_t seed) : bits_(seed) {}

  // Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(bits_() % (high - low + 1)); }
  float within(float limit) { return limit * (static_cast<float>(bits_() >> 8) * 0x1p-23F - 1); }
  FloatRow row(size_t n, float limit = 1) {
    FloatRow values(n);
    for (float& value : values) value = within(limit);
    return values;
  }
  std::mt19937& engine() { return bits_; }

 private:
  std::mt19937 bits_;
};

// An output buffer, aligned to a line, between bytes that must not change. It starts as NaN, so
// that a value that is read before it is written shows in the result.
template <typename T>
class Guarded {
 public:
  explicit Guarded(size_t count) : count_(count), lines_(count * sizeof(T) / kLineBytes + 9) {
    std::memset(lines_.data(), kFill, lines_.size() * kLineBytes);
  }
  explicit Guarded(const std::vector<T>& values) : Guarded(values.size()) {
    std::copy(values.begin(), values.end(), data());
  }

  T* data() { return reinterpret_cast<T*>(lines_.data() + 4); }

  std::vector<T> checked() {
    const auto intact = [](const void* from, const void* to) {
      return std::all_of(static_cast<const uint8_t*>(from), static_cast<const uint8_t*>(to),
                         [](uint8_t byte) { return byte == kFill; });
    };
    EXPECT_TRUE(intact(lines_.data(), data())) << "written before the output";
    EXPECT_TRUE(intact(data() + count_, lines_.data() + lines_.size())) << "written past its end";
    return {data(), data() + count_};
  }

 private:
  static constexpr uint8_t kFill = 0xFF;
  struct alignas(kLineBytes) Line {
    uint8_t bytes[kLineBytes];
  };

  size_t count_;
  std::vector<Line> lines_;
};

template <typename T>
::testing::AssertionResult equal_bytes(const std::vector<T>& a, const std::vector<T>& b) {
  if (a.size() != b.size()) return ::testing::AssertionFailure() << "the sizes differ";
  const auto* left = reinterpret_cast<const uint8_t*>(a.data());
  const auto* right = reinterpret_cast<const uint8_t*>(b.data());
  const size_t index = (std::mismatch(left, left + a.size() * sizeof(T), right).first - left);
  if (index == a.size() * sizeof(T)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "element " << index / sizeof(T) << " differs";
}

// Calls body(kernels, out) on a copy of `start` for each instruction set that the CPU has. Expects
// the portable one's bits of all, and returns them.
template <typename T, typename Body>
std::vector<T> update_on_every_isa(const std::vector<T>& start, const Body& body) {
  std::vector<T> portable;
  for (const Isa isa : supported_isas()) {
    SCOPED_TRACE(name_of(isa));
    Guarded<T> out(start);
    body(kernels_for(isa), out.data());
    if (isa == Isa::kPortable) {
      portable = out.checked();
    } else {
      EXPECT_TRUE(equal_bytes(out.checked(), portable));
    }
  }
  return portable;
}

// The same for a kernel that only writes its `count` outputs.
template <typename T = float, typename Body>
std::vector<T> on_every_isa(size_t count, const Body& body) {
  return update_on_every_isa(Guarded<T>(count).checked(), body);
}

// A sum in double, and the sum of its terms' magnitudes, which bounds the error of one in float.
struct PlainSum {
  double value = 0;
  double magnitude = 0;

  void add(double term) {
    value += term;
    magnitude += std::abs(term);
  }
  double error(int roundings) const { return roundings * kRounding * magnitude; }
};

// The start of each run of `width` values.
template <typename T>
std::vector<T*> row_pointers(T* data, int rows, size_t width) {
  std::vector<T*> pointers(rows);
  for (int row = 0; row < rows; ++row) pointers[row] = data + row * width;
  return pointers;
}

}  // namespace lockstep::testing
