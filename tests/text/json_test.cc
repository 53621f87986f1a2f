#include "base/json.h"

#include "base/error.h"
#include "support/files.h"
#include "text/json_field.h"
#include "text/utf8.h"

namespace lockstep::testing {
namespace {

std::string as_python(std::string_view json) {
  return JsonDocument(json, "f.json").root().python_json();
}

std::string json_error(std::string_view json) {
  return error_of([&] { as_python(json); });
}

// The expected texts are those of `json.dumps(json.loads(text), ensure_ascii=False)`.
TEST(Json, PrintsAsPythonDoes) {
  EXPECT_EQ(as_python(R"({"z":[1,{},[]],"a":null,"z2":true,"a":false})"),
            R"({"z": [1, {}, []], "a": false, "z2": true})");
  EXPECT_EQ(
      as_python("[1e-7,0.0001,0.00001,1e2,1e15,1e16,-0.0,-0,1.50,5e-324,1e23]"),
      "[1e-07, 0.0001, 1e-05, 100.0, 1000000000000000.0, 1e+16, -0.0, 0, 1.5, 5e-324, 1e+23]");
  EXPECT_EQ(as_python("[18446744073709551615,-123456789012345678901234567890]"),
            "[18446744073709551615, -123456789012345678901234567890]");
  EXPECT_EQ(as_python(R"("\u00e9\/\u0000\u001f\b\n\"\\")"), R"("é/\u0000\u001f\b\n\"\\")");
}

TEST(Json, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(as_python(R"("\ud83d\ude00 \ud83d \ude00 \\ud83d")"), "\"😀 \uFFFD \uFFFD \\\\ud83d\"");
}

TEST(Json, LimitsDepthButNotBracketsInStrings) {
  const std::string deepest = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  EXPECT_EQ(as_python(deepest), deepest);
  EXPECT_CONTAINS(json_error("[" + deepest + "]"), "f.json is nested more than 128 levels");
  const std::string text = "\"\\\"" + std::string(1000, '[') + "\"";
  EXPECT_EQ(as_python(text), text);
}

TEST(Json, NamesWhatCameInPlaceOfJson) {
  EXPECT_CONTAINS(json_error(""), "f.json is empty");
  EXPECT_CONTAINS(json_error("\xEF\xBB\xBF\r\n"), "f.json is empty");
  EXPECT_CONTAINS(json_error(std::string("\xFF\xFE{\0}\0", 6)), "UTF-16");
  EXPECT_CONTAINS(json_error(std::string("{\0}\0", 4)), "UTF-16");
  EXPECT_CONTAINS(json_error(std::string("{}\0x", 4)), "NUL");
  EXPECT_CONTAINS(json_error("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_CONTAINS(json_error("\n<!DOCTYPE html>"), "HTML page");
  EXPECT_CONTAINS(json_error("{\n\"a\": }"), "line 2, column 6");
}

TEST(Json, MessagesAreShortAndValid) {
  const std::string filler(100000, '1');
  for (const std::string& text : {"\"" + filler + "\xFF", std::string("\"\xC3"), filler + "e9"}) {
    const std::string error = json_error(text);
    EXPECT_CONTAINS(error, "f.json is not valid JSON");
    EXPECT_LT(error.size(), 300U);
    EXPECT_EQ(find_invalid_utf8(error), std::string::npos);
  }
}

// Quadratic time would take minutes here.
TEST(Json, ReadsAnObjectWithManyKeys) {
  std::string text = "{\"k\": 0";
  for (int i = 0; i < 200000; ++i) text += fmt::format(", \"k{}\": [{}]", i, i);
  text += "}";
  EXPECT_TRUE(as_python(text) == text);
}

}  // namespace
}  // namespace lockstep::testing
