#pragma once

// Random rows of ggml's types, as a GGUF file has them.

#include "formats/ggml/ggml_types.h"
#include "formats/stored_row.h"
#include "kernels/harness.h"

namespace lockstep::testing {

struct GgmlCase {
  uint32_t id;
  std::vector<int> step_tops;  // the bytes of a block that hold the top of a scale's exponent
  uint64_t decoded_hash;       // from ggml_hashes.py

  const GgmlType& type() const { return *find_ggml_type(id); }
};

inline void PrintTo(const GgmlCase& tested, std::ostream* out) { *out << tested.type().name; }

inline const GgmlCase kGgmlCases[] = {
    {0, {3}, 0x72EB6B7EC0499991},        // F32
    {1, {1}, 0x4697FDD5B96E0000},        // F16
    {30, {1}, 0x097082940BF30000},       // BF16
    {39, {}, 0xBDD384B074800000},        // MXFP4
    {10, {81, 83}, 0xC43589FA3DE24649},  // Q2_K
    {11, {109}, 0xEE14895D5C34C6C0},     // Q3_K
    {12, {1, 3}, 0x2C92FF26EAB42B1D},    // Q4_K
    {13, {1, 3}, 0x150A3B2EF8BD1C09},    // Q5_K
    {14, {209}, 0xA9055264DDB05940},     // Q6_K
    {29, {55}, 0x58370F42F74237E0},      // IQ1_M
    {8, {1}, 0x50B9227F7C9632C0},        // Q8_0
    {2, {1}, 0x6708085FA2FE2000},        // Q4_0
    {20, {1}, 0xB5B95A314A4486C0},       // IQ4_NL
    {23, {1}, 0x5E4F7E7310CF28FC},       // IQ4_XS
    {19, {1}, 0x9DCAF5A4E550B5E0},       // IQ1_S
    {16, {1}, 0x785A2C1F6F8004EC},       // IQ2_XXS
    {17, {1}, 0xEABAF29167A7CD54},       // IQ2_XS
    {22, {1}, 0xCFED706AC6EE5194},       // IQ2_S
    {18, {1}, 0x588BD5DF0FED88C8},       // IQ3_XXS
    {21, {1}, 0x2716268579F669E0},       // IQ3_S
};

inline const GgmlCase& ggml_case(WeightFormat format) {
  return *std::ranges::find_if(
      kGgmlCases, [&](const GgmlCase& tested) { return tested.type().format == format; });
}

// Any bits, except that the scales are finite and MXFP4's not tiny.
inline std::vector<std::byte> random_ggml_values(const GgmlCase& tested, int count) {
  const GgmlType& type = tested.type();
  std::mt19937 random(tested.id);
  std::vector<std::byte> bytes(count / type.block_cols * type.block_bytes);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  for (size_t block = 0; block < bytes.size(); block += type.block_bytes) {
    for (const int top : tested.step_tops) bytes[block + top] &= std::byte{0xBF};
    if (type.format == WeightFormat::kMxfp4)
      bytes[block] = (bytes[block] & std::byte{15}) | std::byte{112};
  }
  return bytes;
}

}  // namespace lockstep::testing
