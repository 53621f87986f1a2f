#include "checkpoint/safetensors/safetensors.h"

#include <fmt/format.h>

#include <array>

#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

std::string header_error(const std::string& header, uint64_t data_bytes) {
  const TempDir temp;
  write_header(temp.path() / "x.safetensors", header, data_bytes);
  return error_of([&] { read_safetensors(temp.path() / "x.safetensors"); });
}

std::string header_entry(const char* name, const char* type, const char* shape, const char* range) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, type,
                     shape, range);
}

std::string entry_error(const char* type, const char* shape, const char* range) {
  return header_error("{" + header_entry("t", type, shape, range) + "}", 8);
}

template <typename Element>
void fill_tensor(const Tensor& tensor, const std::vector<Element>& values) {
  tensor.file->write(tensor.offset, std::as_bytes(std::span(values)));
}

TEST(Safetensors, ReadsBackUnalignedTensorsOfEachType) {
  const TempDir temp;
  const auto two = [](const char* name, DType type, int64_t rows = 1) {
    Tensor tensor;
    tensor.name = name;
    tensor.type = type;
    tensor.shape = {rows, 2};
    return tensor;
  };
  const std::vector<Tensor> made =
      create_safetensors(temp.path() / "x", {two("hole \"quoted\"", DType::kI8, 3),
                                             two("f32", DType::kF32), two("bf16", DType::kBf16),
                                             two("i32", DType::kI32), two("i64", DType::kI64)});
  fill_tensor<float>(made[1], {1.5F, -3});
  fill_tensor<uint16_t>(made[2], {0x3F80, 0xC020});
  fill_tensor<int32_t>(made[3], {-1, 7});
  fill_tensor<int64_t>(made[4], {int64_t{1} << 40, -2});

  const TensorMap read = read_safetensors(temp.path() / "x");
  EXPECT_EQ(bytes_of(read.at("hole \"quoted\"")), std::string(6, '\0'));
  EXPECT_EQ(read.at("f32").read_floats(), (std::vector<float>{1.5F, -3}));
  EXPECT_EQ(read.at("bf16").read_floats(), (std::vector<float>{1, -2.5F}));
  EXPECT_EQ(read.at("i32").read_integers(), (std::vector<int64_t>{-1, 7}));
  EXPECT_EQ(read.at("i64").read_integers(), (std::vector<int64_t>{int64_t{1} << 40, -2}));
  EXPECT_CONTAINS(error_of([&] { read.at("i32").read_floats(); }), "i32 has type I32");
  EXPECT_CONTAINS(error_of([&] { read.at("f32").read_integers(); }), "f32 has type F32");
  std::array<std::byte, 4> four{};
  EXPECT_CONTAINS(error_of([&] { read.at("f32").read(5, four); }), "of tensor f32, which has 8");
}

TEST(Safetensors, AcceptsMetadataScalarsEmptyTensorsAndOtherTypes) {
  EXPECT_EQ(header_error(R"({"__metadata__": {"format": "pt"},)" +
                             header_entry("a", "F16", "[]", "[0, 2]") + "," +
                             header_entry("b", "F8_E4M3FNUZ", "[0, 9]", "[0, 0]") + "}",
                         2),
            "no error");
}

TEST(Safetensors, RefusesDamagedEntries) {
  EXPECT_EQ(entry_error("F32", "[2]", "[0, 8]"), "no error");
  EXPECT_CONTAINS(entry_error("F32", "[3]", "[0, 8]"), "t spans 8 bytes, but F32 [3] takes 12");
  EXPECT_CONTAINS(entry_error("F33", "[2]", "[0, 8]"), "unknown dtype F33");
  EXPECT_CONTAINS(entry_error("F32", "[-2]", "[0, 8]"), "no valid shape");
  EXPECT_CONTAINS(entry_error("F32", "2", "[0, 8]"), "no valid shape");
  EXPECT_CONTAINS(entry_error("F32", "[4611686018427387906]", "[0, 8]"), "impossibly large");
  EXPECT_CONTAINS(entry_error("F32", "[2]", "[8, 0]"), "no valid data_offsets");
  EXPECT_CONTAINS(entry_error("F32", "[2]", "[0]"), "no valid data_offsets");
  EXPECT_CONTAINS(entry_error("I8", "[1]", "[18446744073709551614, 18446744073709551615]"),
                  "no valid data_offsets");
  EXPECT_CONTAINS(entry_error("F32", "[1]", "[4, 8]"), "follows a gap of 4 bytes");
  EXPECT_CONTAINS(header_error(R"({"t": 3})", 0), "t has no valid dtype");
  EXPECT_CONTAINS(header_error("[]", 0), "not a JSON object");
  EXPECT_CONTAINS(header_error("{", 0), "x.safetensors is not valid JSON");
  EXPECT_CONTAINS(header_error("{" + header_entry("a", "F32", "[2]", "[0, 8]") + "," +
                                   header_entry("b", "F32", "[1]", "[4, 8]") + "}",
                               8),
                  "b overlaps a");
}

TEST(Safetensors, EveryOtherLengthIsRefused) {
  const TempDir temp;
  const fs::path path = temp.path() / "x.safetensors";
  write_header(path, "{" + header_entry("t", "F32", "[2]", "[0, 8]") + "}", 8);
  const std::string whole = read_file(path);
  for (size_t length = 1; length < whole.size(); ++length) {
    write_file(path, whole.substr(0, length));
    EXPECT_CONTAINS(error_of([&] { read_safetensors(path); }), "x.safetensors is truncated");
  }
  write_file(path, whole + "more");
  EXPECT_CONTAINS(error_of([&] { read_safetensors(path); }), "x.safetensors is too long");
}

}  // namespace
}  // namespace lockstep::testing
