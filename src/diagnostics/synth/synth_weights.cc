#include "diagnostics/synth/synth_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

#include "base/integers.h"

// Only integer arithmetic and exactly rounded operations occur here, so every C library gives the
// same bytes.

namespace lockstep {
namespace {

// A matrix's deviation is its gain: the size of an output when the inputs have size 1.
struct Distribution {
  double mean = 0;
  double deviation = 1;
};

struct Rule {
  std::string_view suffix;
  Distribution distribution;
};

// The first rule that matches a name holds. Without one, the mean is 0 and the deviation 1.
constexpr auto kRules = std::to_array<Rule>({
    // Large cached rows make attention choose, and the sink competes with a full window.
    {"kv_norm.weight", {2, 0.2}},
    {"attn.compressor.norm.weight", {2, 0.2}},
    {"attn_sink", {4, 1.5}},
    {"wgate.weight", {0, 2}},
    // Attention passes on what all tokens share. With more gain that would grow layer by layer,
    // until the routers sent every token to the same experts.
    {"wo_b.weight", {0, 0.45}},
    {"norm.weight", {1, 0.1}},
    // Enough to decide close calls between experts, and too little to make one popular.
    {"gate.bias", {0, 0.01}},
    // About one hidden value in fifty meets the clamp at 10, and w2 scales them back.
    {".w1.weight", {0, 4}},
    {".w3.weight", {0, 4}},
    {".w2.weight", {0, 0.08}},
    {"_scale", {0.7, 0.1}},
    {"_base", {0, 0.5}},
    {"markov_head.head.weight", {0, 1}},
    {"head.weight", {0, 2}},
    // A table of rows, which no sum over its columns scales up.
    {"markov_w1.weight", {0, 8}},
    {"markov_head.embed.weight", {0, 8}},
});

Distribution distribution_of(const TensorSpec& spec) {
  const auto* rule =
      std::ranges::find_if(kRules, [&](const Rule& r) { return spec.name.ends_with(r.suffix); });
  Distribution distribution = rule != kRules.end() ? rule->distribution : Distribution{};
  if (spec.kind == TensorKind::kMatrix) {
    distribution.deviation /= std::sqrt(static_cast<double>(spec.shape[1]));
  }
  return distribution;
}

// SplitMix64, started from the seed and a tensor's name.
class Random {
 public:
  Random(uint64_t seed, std::string_view name) : state_(seed) {
    for (const char letter : name) state_ = next() ^ static_cast<uint8_t>(letter);
  }

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

 private:
  uint64_t state_;
};

template <typename Element>
using Table = std::array<Element, 256>;

template <typename Make>
auto make_table(Make make) {
  Table<decltype(make(0))> table;
  for (int i = 0; i < 256; ++i) table[i] = make(i);
  return table;
}

// Equally likely values of a bell curve with mean 0 and deviation 1, all between 0.004 and 3 in
// size. They are the quantiles of Tukey's distribution for lambda 1/8, which takes only square
// roots.
const Table<double>& bell() {
  static const Table<double> kValues = [] {
    const auto eighth_root = [](double x) { return std::sqrt(std::sqrt(std::sqrt(x))); };
    const Table<double> raw = make_table(
        [&](int i) { return eighth_root((i + 0.5) / 256) - eighth_root((255.5 - i) / 256); });
    const double deviation =
        std::sqrt(std::inner_product(raw.begin(), raw.end(), raw.begin(), 0.0) / 256);
    return make_table([&](int i) { return raw[i] / deviation; });
  }();
  return kValues;
}

// Fills the tensor with entries of `table`, one for each random byte.
template <typename Element>
void write_drawn(const Tensor& tensor, const Table<Element>& table, uint64_t seed) {
  constexpr uint64_t kChunk = 1 << 18;
  Random random(seed, tensor.name);
  const uint64_t count = tensor.bytes / sizeof(Element);
  std::vector<Element> buffer(round_up(std::min(count, kChunk), 8));
  const std::span<Element> out(buffer);
  for (uint64_t done = 0; done < count; done += kChunk) {
    for (uint64_t i = 0; i < out.size(); i += 8) {
      const uint64_t bits = random.next();
      for (int byte = 0; byte < 8; ++byte) out[i + byte] = table[(bits >> 8 * byte) & 0xFF];
    }
    tensor.file->write(tensor.offset + done * sizeof(Element),
                       std::as_bytes(out.first(std::min(count - done, kChunk))));
  }
}

// Rounds to `mantissa_bits`, and drops the others.
uint32_t leading_bits(double value, int mantissa_bits) {
  const int dropped = 23 - mantissa_bits;
  return (std::bit_cast<uint32_t>(static_cast<float>(value)) + (1U << (dropped - 1))) >> dropped;
}

uint16_t to_bf16(double value) { return static_cast<uint16_t>(leading_bits(value, 7)); }

// For sizes from 2^-6 to 448.
uint8_t to_e4m3(double value) {
  return static_cast<uint8_t>((value < 0 ? 0x80 : 0) |
                              (leading_bits(std::abs(value), 3) - ((127 - 7) << 3)));
}

uint8_t to_e8m0(int exponent) { return static_cast<uint8_t>(127 + exponent); }

void write_floats(const Tensor& weight, Distribution distribution, uint64_t seed) {
  const auto value = [&](int i) { return distribution.mean + distribution.deviation * bell()[i]; };
  if (weight.type == DType::kBf16) {
    write_drawn(weight, make_table([&](int i) { return to_bf16(value(i)); }), seed);
  } else {
    write_drawn(weight, make_table([&](int i) { return static_cast<float>(value(i)); }), seed);
  }
}

// The tiles' scales span an octave, so that taking the wrong one shows.
void write_fp8(const Tensor& weight, const Tensor& scale, double deviation, uint64_t seed) {
  const bool f32_scales = scale.type == DType::kF32;
  const double mean_square_step = f32_scales ? 7.0 / 3 : 5.0 / 2;
  const double lowest = deviation / std::sqrt(mean_square_step);
  const int exponent = std::ilogb(lowest) - 6;
  const double size = std::ldexp(lowest, -exponent);  // from 64 to 128
  write_drawn(weight, make_table([&](int i) { return to_e4m3(size * bell()[i]); }), seed);
  if (f32_scales) {
    const auto step = [&](int i) {
      return static_cast<float>(std::ldexp(1 + i / 256.0, exponent));
    };
    write_drawn(scale, make_table(step), seed);
  } else {
    write_drawn(scale, make_table([&](int i) { return to_e8m0(exponent + i % 2); }), seed);
  }
}

// Every nibble is equally likely. A block's scale may go up an octave twice: once in eight blocks,
// and once in as many as give the deviation.
void write_fp4(const Tensor& weight, const Tensor& scale, double deviation, uint64_t seed) {
  constexpr double kMeanSquareNibble = (0.25 + 1 + 2.25 + 4 + 9 + 16 + 36) / 8;
  const double wanted = deviation / std::sqrt(kMeanSquareNibble * (1 + 3.0 / 8));
  const int exponent = std::ilogb(wanted);
  const double rest = std::ldexp(wanted, -exponent);
  const double raised_share = (rest * rest - 1) / 3;
  const auto step = [&](int i) {
    return to_e8m0(exponent + (i % 8 == 0 ? 1 : 0) + (i < 256 * raised_share ? 1 : 0));
  };
  write_drawn(weight, make_table([](int i) { return static_cast<uint8_t>(i); }), seed);
  write_drawn(scale, make_table(step), seed);
}

// Each row is the start of a fresh shuffle of the experts.
void write_routes(const Tensor& table, int experts, uint64_t seed) {
  Random random(seed, table.name);
  std::vector<int64_t> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> routes;
  routes.reserve(table.bytes / sizeof(int64_t));
  for (int64_t token = 0; token < table.shape[0]; ++token) {
    for (int64_t slot = 0; slot < table.shape[1]; ++slot) {
      std::swap(order[slot], order[slot + random.next() % (experts - slot)]);
      routes.push_back(order[slot]);
    }
  }
  table.file->write(table.offset, std::as_bytes(std::span(routes)));
}

}  // namespace

void write_random_weights(const TensorSpec& spec, const Tensor& weight, const Tensor* scale,
                          int experts, uint64_t seed) {
  const Distribution distribution = distribution_of(spec);
  switch (weight.type) {
    case DType::kI64:
      return write_routes(weight, experts, seed);
    case DType::kE4m3:
      return write_fp8(weight, *scale, distribution.deviation, seed);
    case DType::kI8:
      return write_fp4(weight, *scale, distribution.deviation, seed);
    default:
      return write_floats(weight, distribution, seed);
  }
}

}  // namespace lockstep
