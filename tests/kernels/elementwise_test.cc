#include "kernels/harness.h"
#include "kernels/plain_floats.h"

namespace lockstep::testing {
namespace {

constexpr int kWidths[] = {16, 48, 128, 1040};
// Of the kernels' exp, and of the few operations around it.
constexpr double kExpError = 8 * kRounding;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// Dense from -60 to 60, and far outside.
FloatRow sweep() {
  FloatRow x = {0.0F, -0.0F, 1e-30F, -1e-30F, 61,    -61,    88, -88,
                89,   -104,  1e4,    -1e4,    1e30F, -1e30F, 10, -10};
  for (int i = -2048; i < 2048; ++i) x.push_back(static_cast<float>(i) * 0.0292F);
  return x;
}

TEST(Elementwise, InverseRms) {
  Draws draws(1);
  for (const int n : kWidths) {
    for (const float size : {0.0F, 1e-3F, 1.0F, 1e10F}) {
      const FloatRow x = draws.row(n, size);
      PlainSum squares;
      for (const double value : x) squares.add(value * value);
      const double expected = 1 / std::sqrt(squares.value / n + 1e-6F);
      const FloatRow got = on_every_isa(1, [&](const Kernels& kernels, float* out) {
        *out = kernels.inverse_rms(x.data(), n, 1e-6F);
      });
      const int roundings = n / kLanes + 8;
      EXPECT_NEAR(got[0], expected, expected * roundings * kRounding);
    }
  }
}

TEST(Elementwise, ScaleAndAddAreExactAndWorkInPlace) {
  Draws draws(2);
  for (const int n : kWidths) {
    const FloatRow a = draws.row(n);
    const FloatRow b = draws.row(n);
    const FloatRow scaled = on_every_isa(n, [&](const Kernels& kernels, float* out) {
      kernels.scale(a.data(), 0.3F, nullptr, n, out);
    });
    const FloatRow weighted = update_on_every_isa(
        a, [&](const Kernels& kernels, float* x) { kernels.scale(x, 0.3F, b.data(), n, x); });
    const FloatRow sums = update_on_every_isa(
        a, [&](const Kernels& kernels, float* x) { kernels.add(x, b.data(), n, x); });
    for (int i = 0; i < n; ++i) {
      ASSERT_EQ(scaled[i], a[i] * 0.3F);
      ASSERT_EQ(weighted[i], a[i] * 0.3F * b[i]);
      ASSERT_EQ(sums[i], a[i] + b[i]);
    }
  }
}

TEST(Elementwise, WeightedSumAddsInOrder) {
  Draws draws(3);
  for (const int count : {1, 4, 7}) {
    const FloatRow inputs = draws.row(7 * 48);
    const FloatRow weights = draws.row(count);
    const int32_t rows[] = {5, 0, 6, 2, 2, 1, 3};
    const FloatRow got = on_every_isa(48, [&](const Kernels& kernels, float* out) {
      kernels.weighted_sum(inputs.data(), 48, rows, weights.data(), count, 48, out);
    });
    for (int i = 0; i < 48; ++i) {
      float sum = 0;
      for (int j = 0; j < count; ++j) sum = std::fma(weights[j], inputs[rows[j] * 48 + i], sum);
      ASSERT_EQ(got[i], sum);
    }
  }
}

TEST(Elementwise, WidensEveryBf16) {
  std::vector<uint16_t> codes(1 << 16);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i;
  const FloatRow got = on_every_isa(codes.size(), [&](const Kernels& kernels, float* out) {
    kernels.widen_bf16(codes.data(), 1 << 16, out);
  });
  for (uint32_t i = 0; i < codes.size(); ++i) ASSERT_EQ(std::bit_cast<uint32_t>(got[i]), i << 16);
}

TEST(Elementwise, Sigmoid) {
  const FloatRow x = sweep();
  const FloatRow got = on_every_isa(x.size(), [&](const Kernels& kernels, float* out) {
    kernels.sigmoid(x.data(), x.size(), out);
  });
  for (size_t i = 0; i < x.size(); ++i) {
    const double expected = logistic(std::max(x[i], -60.0F));
    ASSERT_NEAR(got[i], expected, expected * kExpError) << x[i];
  }
}

// The error is relative, because a router divides by a sum of these.
TEST(Elementwise, SqrtSoftplus) {
  const FloatRow x = sweep();
  const FloatRow got = update_on_every_isa(
      x, [&](const Kernels& kernels, float* out) { kernels.sqrt_softplus(out, x.size(), out); });
  for (size_t i = 0; i < x.size(); ++i) {
    const double value = std::max(x[i], -60.0F);
    const double expected = std::sqrt(value > 40 ? value : std::log1p(std::exp(value)));
    ASSERT_NEAR(got[i], expected, expected * kExpError) << x[i];
  }
}

TEST(Elementwise, SwigluCapsTheGateAndClampsUp) {
  Draws draws(4);
  const FloatRow gate = draws.row(1024, 40);
  const FloatRow up = draws.row(1024, 20);
  for (const float limit : {10.0F, 2.5F}) {
    const FloatRow got = update_on_every_isa(
        gate, [&](const Kernels& kernels, float* x) { kernels.swiglu(x, up.data(), limit, 1024); });
    for (size_t i = 0; i < gate.size(); ++i) {
      const double capped = std::min(gate[i], limit);
      const double expected = capped * logistic(capped) * std::clamp(up[i], -limit, limit);
      ASSERT_NEAR(got[i], expected, std::abs(expected) * kExpError) << gate[i] << ", " << up[i];
    }
  }
}

TEST(Elementwise, ExpTakesAnyLengthAndHasAFloor) {
  Draws draws(5);
  for (const int n : {1, 2, 15, 16, 17, 31, 33, 4099}) {
    FloatRow x = draws.row(n, 30);
    if (n > 1) x[n / 2] = -kInfinite;
    const FloatRow got = on_every_isa(
        n, [&](const Kernels& kernels, float* out) { kernels.exp(x.data(), 30, 1.25F, n, out); });
    const FloatRow in_place = update_on_every_isa(
        x, [&](const Kernels& kernels, float* out) { kernels.exp(out, 30, 1.25F, n, out); });
    EXPECT_TRUE(equal_bytes(in_place, got));
    for (int i = 0; i < n; ++i) {
      const double expected = std::exp(double{std::max(-60.0F, (x[i] - 30) * 1.25F)});
      ASSERT_NEAR(got[i], expected, expected * kExpError) << x[i];
    }
  }
}

TEST(Elementwise, FiniteMaxSeesEveryPlace) {
  for (const Isa isa : supported_isas()) {
    for (int n = 1; n <= 50; ++n) {
      for (int place = 0; place < n; ++place) {
        FloatRow x(n, -3e38F);
        x[place] = -2;
        ASSERT_EQ(kernels_for(isa).finite_max(x.data(), n), -2);
        for (const float bad : {kInfinite, -kInfinite, kNotANumber}) {
          x[place] = bad;
          ASSERT_TRUE(std::isnan(kernels_for(isa).finite_max(x.data(), n))) << n << ", " << place;
        }
      }
    }
  }
}

TEST(Elementwise, RotatesAdjacentPairsBothWays) {
  Draws draws(6);
  const FloatRow x = draws.row(kRotaryCols);
  const FloatRow angles = draws.row(kRotaryCols / 2, 3);
  Rotation rotation{};
  for (int i = 0; i < kRotaryCols; ++i) {
    rotation.cos[i] = std::cos(angles[i / 2]);
    rotation.sin[i] = i % 2 == 0 ? -std::sin(angles[i / 2]) : std::sin(angles[i / 2]);
  }
  for (const float direction : {1.0F, -1.0F}) {
    const FloatRow got = update_on_every_isa(
        x, [&](const Kernels& kernels, float* out) { kernels.rotate(out, rotation, direction); });
    for (int i = 0; i < kRotaryCols; i += 2) {
      const double angle = direction * angles[i / 2];
      EXPECT_NEAR(got[i], x[i] * std::cos(angle) - x[i + 1] * std::sin(angle), 6 * kRounding);
      EXPECT_NEAR(got[i + 1], x[i] * std::sin(angle) + x[i + 1] * std::cos(angle), 6 * kRounding);
    }
  }
}

TEST(Elementwise, HadamardIsInNaturalOrder) {
  const FloatRow x = Draws(7).row(128);
  const FloatRow got =
      update_on_every_isa(x, [](const Kernels& kernels, float* out) { kernels.hadamard(out); });
  for (unsigned a = 0; a < 128; ++a) {
    PlainSum sum;
    for (unsigned b = 0; b < 128; ++b) {
      sum.add((std::popcount(a & b) % 2 == 0 ? x[b] : -x[b]) / std::sqrt(128.0));
    }
    EXPECT_NEAR(got[a], sum.value, sum.error(10));
  }
}

std::vector<double> plain_sinkhorn(const FloatRow& logits, int iterations, double eps) {
  std::vector<double> m(logits.begin(), logits.end());
  const auto divide = [&](int line_step, int step, double extra) {
    for (int line = 0; line < 4; ++line) {
      double sum = extra;
      for (int i = 0; i < 4; ++i) sum += m[line * line_step + i * step];
      for (int i = 0; i < 4; ++i) m[line * line_step + i * step] /= sum;
    }
  };
  for (double& value : m) value = std::exp(value);
  divide(4, 1, 0);
  for (double& value : m) value += eps;
  divide(1, 4, eps);
  for (int i = 1; i < iterations; ++i) {
    divide(4, 1, eps);
    divide(1, 4, eps);
  }
  return m;
}

// The large eps shows whether it enters at the right places.
TEST(Elementwise, Sinkhorn) {
  Draws draws(8);
  for (const int iterations : {1, 2, 20}) {
    for (const float eps : {1e-6F, 0.01F}) {
      for (const float size : {1.0F, 10.0F, 200.0F}) {
        const FloatRow logits = draws.row(16, size);
        const FloatRow got = update_on_every_isa(logits, [&](const Kernels& kernels, float* m) {
          kernels.sinkhorn(m, iterations, eps);
        });
        const std::vector<double> expected = plain_sinkhorn(logits, iterations, eps);
        for (int i = 0; i < 16; ++i) EXPECT_NEAR(got[i], expected[i], 1e-5 * expected[i]);
      }
    }
  }
}

TEST(Elementwise, MixStreamsReadsCarryFromOldToNew) {
  Draws draws(9);
  StreamMix mix{};
  for (int i = 0; i < 16; ++i) mix.carry[i / 4][i % 4] = draws.within(1);
  for (float& post : mix.post) post = draws.within(2);
  for (const int n : kWidths) {
    const FloatRow streams = draws.row(4 * n);
    const FloatRow y = draws.row(n);
    const FloatRow got = update_on_every_isa(streams, [&](const Kernels& kernels, float* x) {
      kernels.mix_streams(x, n, y.data(), mix, n - kLanes);
      kernels.mix_streams(x + n - kLanes, n, &y[n - kLanes], mix, kLanes);
    });
    for (int i = 0; i < 4 * n; ++i) {
      PlainSum sum;
      sum.add(double{mix.post[i / n]} * y[i % n]);
      for (int old = 0; old < 4; ++old)
        sum.add(double{mix.carry[old][i / n]} * streams[old * n + i % n]);
      ASSERT_NEAR(got[i], sum.value, sum.error(5));
    }
  }
}

TEST(Elementwise, PoolHasASoftmaxForEachChannel) {
  Draws draws(10);
  constexpr int kChannels = 48;
  for (const int slots : {1, 4, 8, 128}) {
    for (const float offset : {0.0F, 300.0F, -300.0F}) {
      const FloatRow values = draws.row(slots * kChannels);
      FloatRow logits = draws.row(slots * kChannels, 4);
      for (float& logit : logits) logit += offset;
      const FloatRow got = on_every_isa(kChannels, [&](const Kernels& kernels, float* out) {
        kernels.pool(row_pointers(values.data(), slots, kChannels).data(),
                     row_pointers<const float>(logits.data(), slots, kChannels).data(), slots,
                     kChannels, out);
      });
      for (int channel = 0; channel < kChannels; ++channel) {
        PlainSum sum;
        double total = 0;
        for (int i = channel; i < slots * kChannels; i += kChannels) {
          total += std::exp(double{logits[i]});
          sum.add(std::exp(double{logits[i]}) * values[i]);
        }
        ASSERT_NEAR(got[channel], sum.value / total, sum.error(2 * slots + 16) / total);
      }
    }
  }
}

TEST(Elementwise, EngramsDotAndAdditionFollowTheirFormulas) {
  constexpr int kWidth = 5120;
  Draws draws(21);
  const FloatRow a = draws.row(kWidth);
  const FloatRow b = draws.row(kWidth);
  const FloatRow a_weights = draws.row(kWidth);
  const FloatRow b_weights = draws.row(kWidth);
  const FloatRow dot = on_every_isa(1, [&](const Kernels& kernels, float* out) {
    *out = kernels.weighted_dot(a.data(), b.data(), a_weights.data(), b_weights.data(), kWidth);
  });
  const FloatRow added = update_on_every_isa(a, [&](const Kernels& kernels, float* out) {
    kernels.add_scaled(b.data(), 0.3F, kWidth, out);
  });
  PlainSum sum;
  for (int i = 0; i < kWidth; ++i) {
    sum.add(double{a[i]} * b[i] * a_weights[i] * b_weights[i]);
    ASSERT_EQ(added[i], std::fma(0.3F, b[i], a[i]));
  }
  EXPECT_NEAR(dot[0], sum.value, sum.error(8));
}

}  // namespace
}  // namespace lockstep::testing
