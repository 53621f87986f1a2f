#include "kernels/plain_matrix.h"

namespace lockstep::testing {
namespace {

std::vector<IndexQuery> rounded_queries(const FloatRow& x) {
  const size_t heads = x.size() / kBlockCols;
  return on_every_isa<IndexQuery>(heads, [&](const Kernels& kernels, IndexQuery* out) {
    for (size_t head = 0; head < heads; ++head)
      kernels.round_index_query(&x[head * kBlockCols], out + head);
  });
}

// The lanes are filled from the last, so that a store that spills into a neighbour shows.
std::vector<std::byte> stored_keys(const FloatRow& keys, WeightFormat format) {
  return on_every_isa<std::byte>(block_bytes(format), [&](const Kernels& kernels, std::byte* out) {
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      kernels.store_index_key(&keys[lane * kBlockCols], format, out, lane);
    }
  });
}

// Expects both a query and a key made of `x` to hold `expected`.
void expect_fp4(const FloatRow& x, const FloatRow& expected) {
  const IndexQuery query = rounded_queries(x)[0];
  FloatRow keys(kLanes * kBlockCols);
  constexpr int kLane = 5;
  std::copy(x.begin(), x.end(), &keys[kLane * kBlockCols]);
  const std::vector<std::byte> block = stored_keys(keys, WeightFormat::kFp4);
  const auto byte_at = [&](int line, int j) {
    return static_cast<int>(block[line * kLineBytes + kLane * 4 + j]);
  };
  for (int i = 0; i < kBlockCols; ++i) {
    const int group = i / kGroupCols;
    ASSERT_EQ(query.doubled.values[i] * 2.0 * query.scales[group], expected[i]) << x[i];
    const int code = byte_at(i / 8, i % 4) >> (i % 8 / 4 * 4) & 15;
    ASSERT_EQ(e2m1_value(code) * e8m0_value(byte_at(16, group)), expected[i]) << x[i];
  }
}

TEST(Indexer, RoundsTheListedTies) {
  FloatRow x = {6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5};
  FloatRow expected = {6, 0, 1, 1, 2, 2, 4, 4};
  for (FloatRow* row : {&x, &expected}) {
    for (int i = 8; i < kBlockCols; ++i) {
      row->push_back(std::ldexp((*row)[i % 8], 9 * (i / 32)) * (i / 8 % 2 == 0 ? 1.0F : -1.0F));
    }
  }
  expect_fp4(x, expected);
  for (const float toward : {0.0F, 2.0F}) {
    FloatRow beside = x;
    for (int i = 0; i < kBlockCols; ++i) {
      if (i % 8 != 0) beside[i] = std::nextafter(x[i], x[i] * toward);
    }
    expected = beside;
    round_to_e2m1(expected);
    expect_fp4(beside, expected);
  }
}

TEST(Indexer, RoundsToTheNearestFp4AtAnySize) {
  Draws draws(1);
  for (const float size : {0.0F, 1e-41F, 5e-38F, 1e-10F, 1.0F, 6.0F, 1e30F}) {
    for (int round = 0; round < 10; ++round) {
      FloatRow x = draws.row(kBlockCols, size);
      for (int i = 0; i < kBlockCols; ++i) x[i] = std::ldexp(x[i], -(i / kGroupCols));
      x[round] = round % 2 == 0 ? size : std::nextafter(size, kInfinite);
      FloatRow expected = x;
      round_to_e2m1(expected);
      expect_fp4(x, expected);
    }
  }
}

void expect_plain_scores(FloatRow queries, FloatRow keys, const FloatRow& weights) {
  const int heads = static_cast<int>(weights.size());
  const auto expect_near = [&](const FloatRow& got, int roundings) {
    for (int key = 0; key < kLanes; ++key) {
      PlainSum score;
      for (int head = 0; head < heads; ++head) {
        PlainSum dot;
        for (int i = 0; i < kBlockCols; ++i) {
          dot.add(double{queries[head * kBlockCols + i]} * keys[key * kBlockCols + i]);
        }
        score.value += weights[head] * std::max(0.0, dot.value);
        score.magnitude += std::abs(weights[head]) * dot.magnitude;
      }
      ASSERT_NEAR(got[key], score.value, score.error(roundings + heads)) << heads << " heads";
    }
  };

  const std::vector<std::byte> floats = stored_keys(keys, WeightFormat::kF32);
  expect_near(on_every_isa(kLanes,
                           [&](const Kernels& kernels, float* out) {
                             kernels.score_f32_keys(queries.data(), weights.data(), heads,
                                                    floats.data(), out);
                           }),
              kBlockCols);

  const std::vector<std::byte> block = stored_keys(keys, WeightFormat::kFp4);
  const std::vector<IndexQuery> rounded = rounded_queries(queries);
  round_to_e2m1(queries);
  round_to_e2m1(keys);
  expect_near(on_every_isa(kLanes,
                           [&](const Kernels& kernels, float* out) {
                             kernels.score_fp4_keys(rounded.data(), weights.data(), heads,
                                                    block.data(), out);
                           }),
              kBlockGroups);
}

TEST(Indexer, ScoresAnyHeadCountWithScalesFarApart) {
  Draws draws(2);
  for (const int heads : {1, 3, 4, 7, 8, 9, 19, 64}) {
    for (const int octaves : {0, 12}) {
      FloatRow queries = draws.row(heads * kBlockCols);
      FloatRow keys = draws.row(kLanes * kBlockCols);
      for (FloatRow* rows : {&queries, &keys}) {
        for (size_t first = 0; first < rows->size(); first += kGroupCols) {
          const int shift = draws.between(-octaves, octaves);
          for (float& x : std::span(*rows).subspan(first, kGroupCols)) x = std::ldexp(x, shift);
        }
      }
      std::fill_n(keys.begin(), kBlockCols + kGroupCols, 0.0F);
      expect_plain_scores(queries, keys, draws.row(heads));
    }
  }
}

TEST(Indexer, ScoresTheLargestCodes) {
  FloatRow queries(9 * kBlockCols, 6);
  FloatRow keys(kLanes * kBlockCols, 6);
  std::fill_n(queries.begin(), 2 * kBlockCols, -6.0F);
  std::fill_n(keys.begin(), 3 * kBlockCols + 16, -6.0F);
  expect_plain_scores(queries, keys, {1, 2, 3, -4, 5, 6, 7, 8, 9});
}

}  // namespace
}  // namespace lockstep::testing
