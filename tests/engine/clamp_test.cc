// The experts against the formula, in double precision from the checkpoint's own bytes.

#include <cmath>
#include <numeric>

#include "engine/harness.h"

namespace lockstep::testing {
namespace {

using Doubles = std::vector<double>;

std::vector<uint8_t> stored_bytes(const FileRange& range) {
  std::vector<uint8_t> bytes(range.bytes);
  range.file->read(range.offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// A float of `bits` bits with a sign, whose exponent's bias is `bias`.
double small_float(int code, int bits, int mantissa_bits, int bias) {
  const int exponent = code % (1 << (bits - 1)) >> mantissa_bits;
  const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  const double size = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  return code >> (bits - 1) != 0 ? -size : size;
}

Doubles times(const StoredMatrix& matrix, const Doubles& x) {
  const std::vector<uint8_t> codes = stored_bytes(matrix.whole());
  const bool fp4 = matrix.format == WeightFormat::kFp4;
  const std::vector<uint8_t> scales =
      stored_bytes(matrix.scales.value().values.range(0, ceil_div(matrix.rows, fp4 ? 1 : 128)));
  Doubles y(matrix.rows);
  for (int i = 0; i < matrix.rows * matrix.cols; ++i) {
    const int row = i / matrix.cols;
    const int col = i % matrix.cols;
    const double value = fp4 ? small_float(codes[i / 2] >> 4 * (i % 2) & 15, 4, 1, 1)
                             : small_float(codes[i], 8, 3, 7);
    const int scale = scales[fp4 ? i / 32 : row / 128 * ceil_div(matrix.cols, 128) + col / 128];
    y[row] += std::ldexp(value, scale - 127) * x[col];
  }
  return y;
}

// What one layer's experts got and gave for the first row that reached them.
struct ExpertRow {
  Doubles input;
  Tokens experts;
  Doubles weights;
  Doubles output;

  // The relative distance of `output` from the formula, with these limits.
  double error(const Checkpoint& checkpoint, const std::string& prefix, double routed_limit,
               double shared_limit) const {
    Doubles rest = output;
    const auto take = [&](const std::string& name, double weight, double limit) {
      Doubles hidden = times(checkpoint.matrix(name + ".w1"), input);
      const Doubles up = times(checkpoint.matrix(name + ".w3"), input);
      for (size_t i = 0; i < hidden.size(); ++i) {
        const double gate = std::min(hidden[i], limit);
        hidden[i] = gate / (1 + std::exp(-gate)) * std::clamp(up[i], -limit, limit);
      }
      const Doubles down = times(checkpoint.matrix(name + ".w2"), hidden);
      for (size_t i = 0; i < rest.size(); ++i) rest[i] -= weight * down[i];
    };
    for (size_t i = 0; i < experts.size(); ++i) {
      take(fmt::format("{}.ffn.experts.{}", prefix, experts[i]), weights[i], routed_limit);
    }
    take(prefix + ".ffn.shared_experts", 1, shared_limit);
    const auto square = [](const Doubles& x) {
      return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
    };
    return std::sqrt(square(rest) / square(output));
  }
};

std::map<int, ExpertRow> observe_experts(TestModel& model) {
  std::map<int, ExpertRow> layers;
  const auto core = model.core({.depth = 1});
  core->executor().model().set_observer([&](const Observation& seen) {
    ExpertRow& row = layers[seen.layer];
    if (!row.output.empty()) return;
    const size_t count = seen.row_bytes / sizeof(float);
    const std::map<std::string_view, Doubles*> floats = {
        {"expert input", &row.input}, {"expert weights", &row.weights}, {"experts", &row.output}};
    if (floats.contains(seen.operation)) {
      floats.at(seen.operation)->assign(row_of<float>(seen, 0), row_of<float>(seen, 0) + count);
    } else if (seen.operation == "expert choice") {
      row.experts.assign(row_of<int32_t>(seen, 0), row_of<int32_t>(seen, 0) + count);
    }
  });
  model.run(*core, random_tokens(3, 1), greedy_sampling(3));
  return layers;
}

TEST(Experts, SharedRoutedAndDraftExpertsAreClamped) {
  constexpr double kLimit = 3;  // which a third of the values pass
  constexpr double kNone = 1e9;
  for (const DrafterKind drafter : {DrafterKind::kMtp, DrafterKind::kDspark}) {
    Config config = ragged_config(drafter);
    config.swiglu_limit = kLimit;
    const Synthetic files(config);
    for (const Precision precision : kAllPrecisions) {
      TestModel model(files.folder(), small_options(precision));
      const Checkpoint& checkpoint = model.loaded.checkpoint;
      const std::map<int, ExpertRow> layers = observe_experts(model);
      EXPECT_EQ(layers.size(), config.layers + config.drafter_blocks);
      for (const auto& [number, row] : layers) {
        const std::string prefix = number < config.layers
                                       ? fmt::format("layers.{}", number)
                                       : fmt::format("mtp.{}", number - config.layers);
        SCOPED_TRACE(fmt::format("{} in {}", prefix, name_of(precision)));
        EXPECT_LT(row.error(checkpoint, prefix, kLimit, kLimit),
                  precision == Precision::kInt8 ? 0.05 : 1e-5);
        if (precision != Precision::kInt8) continue;
        EXPECT_GT(row.error(checkpoint, prefix, kNone, kLimit), 0.3);
        EXPECT_GT(row.error(checkpoint, prefix, kLimit, kNone), 0.3);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
