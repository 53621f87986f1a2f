// Slices of V4-Flash's real weights, with the outputs of an independent program.

#include <map>

#include "backend/cpu/matmul/matmul_queue.h"
#include "backend/weight_loader.h"
#include "base/file.h"
#include "kernels/composed.h"
#include "kernels/plain_matrix.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

// BF16 has 8 significant bits, so rounding to it moves a value by at most this share.
constexpr double kBf16Rounding = 0x1p-8;
// For results recorded in F32, of about 1 in size: some tens of roundings on either side.
constexpr double kRecordedF32 = 1e-5;

class RealSlices : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override { SKIP_WITHOUT_SHARED(); }

  template <typename T>
  static std::vector<T> read(const std::string& name) {
    const std::string bytes = read_file(shared_path("data/real/" + name + ".bin"));
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  FloatRow read_bf16(const std::string& name) const {
    const std::vector<uint16_t> codes = read<uint16_t>(name + ".bf16");
    FloatRow values(codes.size());
    std::ranges::transform(codes, values.begin(), bf16_value);
    return values;
  }

  // Packs `stored`, which describes a whole matrix, and multiplies it as the model does.
  FloatRow multiply(const StoredPanel& stored, WeightFormat format, int k_slice_cols,
                    const FloatRow& x, Precision precision) {
    Matrix matrix = {format, stored.rows, stored.cols, k_slice_cols};
    matrix.data = arena.take<std::byte>(matrix.bytes());
    for (int k_slice = 0; k_slice < matrix.k_slices(); ++k_slice) {
      for (int panel = 0; panel < matrix.panels(); ++panel) {
        StoredPanel part = stored;
        part.values +=
            panel * kLanes * stored.row_stride + k_slice * stored.row_stride / matrix.k_slices();
        part.rows = std::min(kLanes, stored.rows - panel * kLanes);
        part.cols = k_slice_cols;
        EXPECT_TRUE(kernels.pack_panel(part, format, matrix.panel_data(k_slice, panel)));
      }
    }
    Scratch scratch(arena, {}, precision);
    const CpuActivations input = scratch.activations(stored.cols);
    std::ranges::copy(x, input.values[0]);
    input.quantize(kernels, 0);
    FloatRow y(matrix.panels() * kLanes);
    ThreadPool pool(1);
    MatmulQueue(scratch, 1, matrix.k_slices(), 0)
        .run({kernels, pool}, {&matrix, input, {y.data(), 0}, 1});
    return y;
  }

  // For the BF16 and F32 matrices, which have several K slices.
  FloatRow multiply_unscaled(const std::string& name, WeightFormat format, int rows,
                             const FloatRow& x) {
    const std::vector<std::byte> values = read<std::byte>(name);
    const StoredPanel stored = {format,
                                values.data(),
                                values.size() / rows,
                                rows,
                                static_cast<int>(x.size()),
                                nullptr,
                                nullptr,
                                0};
    return multiply(stored, format, kSplitKCols, x, Precision::kInt8);
  }

  // In float the result must round to the recorded BF16. In int8, each rounding to a step adds an
  // independent error of variance step^2 / 12; the tolerance is four deviations of their sum.
  void expect_linear(const StoredPanel& stored, const std::vector<double>& weights, FloatRow x,
                     const FloatRow& expected) {
    round_to_e4m3(x, 128);  // as the recording did
    const bool recoded = stored.format == WeightFormat::kFp8;
    const FloatRow floats = multiply(stored, stored.format, stored.cols, x, Precision::kF32);
    const FloatRow integers = multiply(stored, recoded ? WeightFormat::kInt8 : stored.format,
                                       stored.cols, x, Precision::kInt8);
    const auto step_of = [](const auto* block) {
      const auto [low, high] = std::minmax_element(block, block + kBlockCols);
      return std::max<double>(-*low, *high) / 127;
    };
    for (int row = 0; row < stored.rows; ++row) {
      EXPECT_EQ(nearest_bf16(floats[row]), expected[row]) << "row " << row;
      const double* w = &weights[row * stored.cols];
      double variance = 0;
      for (int first = 0; first < stored.cols; first += kBlockCols) {
        const double x_step = step_of(&x[first]);
        const double w_step = recoded ? step_of(w + first) : 0;
        for (int i = first; i < first + kBlockCols; ++i) {
          variance += (std::pow(w[i] * x_step, 2) + std::pow(x[i] * w_step, 2)) / 12;
        }
      }
      EXPECT_NEAR(integers[row], expected[row],
                  4 * std::sqrt(variance) + kBf16Rounding * std::abs(expected[row]));
    }
  }

  static void expect_rounds_to(const FloatRow& got, const FloatRow& recorded) {
    ASSERT_EQ(got.size(), recorded.size());
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_NEAR(got[i], recorded[i], std::abs(got[i]) * kBf16Rounding * (1 + 1e-3)) << i;
    }
  }

  void expect_route(const std::string& kind, const std::string& layer, const float* bias,
                    const int32_t* hashed) {
    FloatRow logits = multiply_unscaled("router/" + layer + "-gate-weight.bf16",
                                        WeightFormat::kBf16, 256, read_bf16("router/input"));
    const FloatRow recorded = read<float>("router/" + kind + "-diagnostics.f32");
    for (int i = 0; i < 256; ++i) ASSERT_NEAR(logits[i], recorded[i], kRecordedF32);

    FloatRow work(256);
    int32_t experts[6];
    float weights[6];
    route_token(kernels, {256, 6, 1.5, bias}, hashed, logits.data(), work.data(), experts, weights);
    const std::vector<int32_t> ids = read<int32_t>("router/" + kind + "-ids.u32");
    const FloatRow shares = read<float>("router/" + kind + "-weights.f32");
    std::map<int32_t, float> ascending;
    for (int i = 0; i < 6; ++i) ascending[ids[i]] = shares[i];
    int place = 0;
    for (const auto& [expert, weight] : ascending) {
      EXPECT_EQ(experts[place], expert);
      EXPECT_NEAR(weights[place++], weight, kRecordedF32 * weight);
    }
  }

  const Kernels& kernels = kernels_for(GetParam());
  Arena arena;
};

INSTANTIATE_TEST_SUITE_P(Isas, RealSlices, ::testing::ValuesIn(supported_isas()),
                         [](const auto& each) { return std::string(name_of(each.param)); });

TEST_P(RealSlices, Fp8Linear) {
  const std::vector<std::byte> codes = read<std::byte>("fp8_linear/weight-rows0-8.e4m3");
  FloatRow scales;
  for (const uint8_t byte : read<uint8_t>("fp8_linear/weight-scale-row0.e8m0")) {
    scales.insert(scales.end(), kBlockGroups, static_cast<float>(e8m0_value(byte)));
  }
  std::vector<double> weights(codes.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = e4m3_value(static_cast<int>(codes[i])) * scales[i % 4096 / kGroupCols];
  }
  expect_linear({WeightFormat::kFp8, codes.data(), 4096, 8, 4096, scales.data(), nullptr, 0},
                weights, read_bf16("fp8_linear/input"), read_bf16("fp8_linear/expected"));
}

TEST_P(RealSlices, Fp4Expert) {
  FloatRow hidden = read<float>("fp4_expert/gate-clamped.f32");
  kernels.swiglu(hidden.data(), read<float>("fp4_expert/up-clamped.f32").data(), 10, 2048);
  // The recording applies the weight of the router's first choice before w2.
  const float route_weight = read<float>("router/learned-weights.f32")[0];
  kernels.scale(hidden.data(), route_weight, nullptr, 2048, hidden.data());
  const FloatRow recorded = read_bf16("fp4_expert/hidden-after-route");
  expect_rounds_to(hidden, recorded);

  const std::vector<std::byte> codes = read<std::byte>("fp4_expert/w2-rows0-8.fp4");
  const std::vector<uint8_t> scales = read<uint8_t>("fp4_expert/w2-scale-rows0-8.e8m0");
  std::vector<double> weights(2 * codes.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = e2m1_value(static_cast<int>(codes[i / 2]) >> (i % 2 * 4) & 15) *
                 e8m0_value(scales[i / kGroupCols]);
  }
  expect_linear({WeightFormat::kFp4, codes.data(), 1024, 8, 2048, nullptr, scales.data(), 64},
                weights, recorded, read_bf16("fp4_expert/expected-out8"));
}

TEST_P(RealSlices, HyperConnection) {
  constexpr int kWidth = 4096;
  const Config config;
  FloatRow streams = read_bf16("hyper_connection/residual");
  FloatRow values =
      multiply_unscaled("hyper_connection/hc_attn_fn.f32", WeightFormat::kF32, kMixLogits, streams);
  const float norm = kernels.inverse_rms(streams.data(), kStreams * kWidth, config.norm_eps);
  kernels.scale(values.data(), norm, nullptr, 2 * kLanes, values.data());
  const FloatRow base = read<float>("hyper_connection/hc_attn_base.f32");
  const FloatRow scale = read<float>("hyper_connection/hc_attn_scale.f32");
  const StreamMix mix = mix_coefficients(
      kernels, {base.data(), scale.data(), config.hc_eps, config.sinkhorn_iterations},
      values.data());

  // The record holds the logits, then pre, post and carry.
  const FloatRow recorded = read<float>("hyper_connection/expected-diagnostics.f32");
  values.resize(recorded.size());
  std::memcpy(&values[kMixLogits], &mix, sizeof mix);
  for (size_t i = 0; i < recorded.size(); ++i) {
    EXPECT_NEAR(values[i], recorded[i], kRecordedF32 * std::abs(recorded[i])) << i;
  }

  FloatRow input(kWidth);
  collapse_streams(kernels, streams.data(), mix.pre, kWidth, input.data());
  expect_rounds_to(input, read_bf16("hyper_connection/expected-pre"));
  kernels.mix_streams(streams.data(), kWidth, read_bf16("hyper_connection/branch").data(), mix,
                      kWidth);
  expect_rounds_to(streams, read_bf16("hyper_connection/expected-post"));
}

TEST_P(RealSlices, HashRouter) {
  const std::vector<int64_t> wide = read<int64_t>("router/layer0-tid2eid-token4242.i64");
  expect_route("hash", "layer0", nullptr, std::vector<int32_t>(wide.begin(), wide.end()).data());
}

TEST_P(RealSlices, LearnedRouter) {
  expect_route("learned", "layer3", read<float>("router/layer3-gate-bias.f32").data(), nullptr);
}

TEST_P(RealSlices, SparseAttention) {
  constexpr int kDims = 512;
  FloatRow values = read_bf16("sparse_attention/local-kv-0-255");
  for (const float x : read_bf16("sparse_attention/compressed-kv")) values.push_back(x);
  const std::vector<int32_t> visible = read<int32_t>("sparse_attention/topk-row255.i32");
  const FloatRow query = read_bf16("sparse_attention/q-pos255-head0");
  const FloatRow sink = read<float>("sparse_attention/attn-sink-head0.f32");
  const FloatRow recorded = read_bf16("sparse_attention/expected-attn-row255");

  // The recording cuts each softmax weight to BF16, and then its result. The first moves an output
  // by at most that share of the weighted mean of its values' magnitudes.
  std::vector<double> magnitudes(kDims);
  double total = std::exp(double{sink[0]});
  for (const int row : visible) {
    double logit = 0;
    for (int i = 0; i < kDims; ++i) logit += double{query[i]} * values[row * kDims + i];
    const double weight = std::exp(logit / std::sqrt(kDims));
    total += weight;
    for (int i = 0; i < kDims; ++i) magnitudes[i] += weight * std::abs(values[row * kDims + i]);
  }

  for (const RowFormat format : {RowFormat::kFp8Bf16, RowFormat::kFp8F32, RowFormat::kF32}) {
    std::vector<const std::byte*> rows;
    FloatRow head(kDims);
    for (const int row : visible) {
      auto* stored = arena.take<std::byte>(row_bytes(format, kDims));
      kernels.encode_row(&values[row * kDims], kDims, format, stored);
      // The rows were rounded as the model rounds them, so the cache loses nothing.
      kernels.decode_row(stored, kDims, format, head.data());
      ASSERT_TRUE(std::equal(head.begin(), head.end(), &values[row * kDims])) << row;
      rows.push_back(stored);
    }
    head = query;
    kernels.attend({head.data(), sink.data(), 1, kDims, format, rows.data(),
                    static_cast<int>(rows.size()),
                    arena.take<float>(attention_scratch_floats(1, kDims))});
    for (int i = 0; i < kDims; ++i) {
      ASSERT_NEAR(head[i], recorded[i],
                  kBf16Rounding * (magnitudes[i] / total + std::abs(recorded[i])));
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
