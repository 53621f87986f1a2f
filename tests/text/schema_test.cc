#include "text/grammar/schema.h"

#include "base/error.h"
#include "support/files.h"
#include "text/grammar/json_matcher.h"

namespace lockstep::testing {
namespace {

using Texts = std::vector<std::string>;

// A `^` in a bad text stands before the first byte to be refused. Without one, all of the text must
// be accepted, but not as a whole value.
void expect_language(std::string_view schema_text, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema_text);
  const Schema schema = compile_schema(schema_text, "the schema");
  for (const std::string& text : good) {
    JsonMatcher matcher(schema);
    EXPECT_TRUE(matcher.push(text) && matcher.complete()) << text;
  }
  for (const std::string& text : bad) {
    JsonMatcher matcher(schema);
    const size_t at = text.find('^');
    ASSERT_TRUE(matcher.push(text.substr(0, at))) << text;
    EXPECT_FALSE(at == std::string::npos ? matcher.complete() : matcher.push(text[at + 1])) << text;
  }
}

std::string schema_error(std::string_view text, bool strict = true) {
  return error_of([&] { compile_schema(text, "the schema", {.strict = strict}); });
}

std::string times(int count, std::string_view text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Schema, AnyValueIsJson) {
  expect_language("{}", {"null", "true", "[]", "{}", R"({"a": [1, {"a": null}], "": "x"})"},
                  {"", "nul", "tru^x", "[1,^]", R"({"a": 1,^})", "[1^}", "{^1", "[]^,", "^]",
                   R"({"a"^})", R"({"a": 1, "a^")", "[1 ^2"});
}

TEST(Schema, Numbers) {
  expect_language(R"({"type": "number"})", {"0", "-0.5", "10", "1e-07", "2.50E+16", "1e-308"},
                  {"-", "1.", "1e", "1e+", "0^1", "-0^0", "^+1", "^.5", "1.^e", "1.2^.", "-^-",
                   "1.^-", "1e5^e", "1e99^9", times(64, "1") + "^1"});
  expect_language(R"({"type": "integer"})", {"-12"}, {"1^.", "1^e"});
}

TEST(Schema, StringsAreValidUnicode) {
  expect_language(R"({"type": "string"})", {R"("")", R"("é中😀\n\"\/\u00e9\ud83d\uDE00")"},
                  {"\"^\n", R"("\^x)", R"("\u12^g)", R"("\ud^c)", R"("\ud83d^")", R"("\ud83d\^n)",
                   R"("\ud83d\u^0)", R"("\ud83d\ud^8)", "\"^\x80", "\"^\xC1", "\"\xC3^\"",
                   "\"\xE0^\x9F", "\"\xED^\xA0", "\"\xF0^\x8F", "\"\xF4^\x90", "\"^\xF5", R"("a)"});
}

TEST(Schema, LengthsCountCharacters) {
  expect_language(R"({"type": "string", "minLength": 2, "maxLength": 3})",
                  {R"("ab")", R"("中😀é")", R"("\n\ud83d\ude00\u0041")"},
                  {R"("中^")", R"("abc^d)", R"("abc^\)", R"("\ud83d\ude00^")"});
}

TEST(Schema, WhitespaceIsBounded) {
  expect_language("{}", {"{\n    \"a\": [\n        1,\n\t\t2\n    ]\n}", "[ 1 ,2 ]"},
                  {"^ 1", "1^ ", "{}^\n", "[ ^ ", "[\n^\n", "[\n    ^ ", "[^\r", "[^\t"});
}

TEST(Schema, PropertiesComeInAnyOrderOnce) {
  expect_language(
      R"({"type": "object", "required": ["a", "a\"b"],
          "properties": {"a": {"type": "integer"}, "ab": {"type": "null"}, "no": false}})",
      {R"({"a": 1, "a\"b": []})", R"({"ab": null, "a\"b": 0, "a": 1})"},
      {"{^}", R"({"a": 1^})", R"({"a": ^")", R"({"^n)", R"({"^x)", R"({"a": 1, "a^")",
       R"({"ab": null, "a^b)", R"({"a": 1, "ab": null, "a\"b": 0^,)"});
}

TEST(Schema, UnlistedPropertiesFollowTheirSchema) {
  expect_language(
      R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer"}})",
      {R"({"ab": 1, "a": null, "é\n": 2})"},
      {R"({"a": ^1)", R"({"b": ^n)", R"({"\^u0061)", "{\"" + times(1024, "k") + "^k"});
  expect_language(R"({"additionalProperties": false})", {"{}"}, {"{^\""});
  expect_language(R"({"patternProperties": {"x": {}}, "additionalProperties": false})",
                  {R"({"x1": 1})"}, {});
}

TEST(Schema, ARepeatedKeyAtTheLimitIsNoDeadEnd) {
  const std::string key = times(JsonMatcher::kMaxKeyLength, "k");
  expect_language("{}", {fmt::format(R"({{"{0}": 1, "{0}k": 2}})", key)},
                  {fmt::format(R"({{"{0}": 1, "{0}k^k)", key)});
}

TEST(Schema, Arrays) {
  expect_language(R"({"items": {"type": ["boolean", "null"]}, "minItems": 1, "maxItems": 2})",
                  {"[true]", "[null, false]", "5"}, {"[^]", "[^1", "[true, true^,"});
  expect_language(R"({"prefixItems": [{"const": 1}, {"type": "string"}], "items": false})",
                  {"[]", R"([1, "a"])"}, {"[^2", "[1, ^1", R"([1, "a"^,)"});
}

TEST(Schema, EnumsAndConstants) {
  expect_language(R"({"enum": [1, 12, "a", "a\nb", null, [1, {"x": true, "y": 2}], {}]})",
                  {"1", "12", R"("a\nb")", "null", R"([1,{"y": 2, "x": true}])", "{}"},
                  {"1^3", "^t", R"("a^b)", "[1^]", R"([1, {"x": true^})", "{^\""});
  expect_language(R"({"type": "string", "maxLength": 2, "enum": ["é\n", "abc", 1]})", {R"("é\n")"},
                  {"^1", R"("^a)"});
  expect_language(R"({"const": null})", {"null"}, {"^0"});
}

TEST(Schema, AlternativesStayOpenUntilTheyDiffer) {
  expect_language(R"({"anyOf": [
      {"type": "object", "properties": {"v": {"type": "integer"}, "k": {"const": "int"}}},
      {"type": "object", "properties": {"v": {"type": "number"}, "k": {"const": "real"}},
       "required": ["k"]}]})",
                  {R"({"v": 1})", R"({"v": 1, "k": "real"})", R"({"v": 1.5, "k": "real"})"},
                  {R"({"v": 1.5^})", R"({"v": 1.5, "k": "^i)", R"({"k": "int", "v": 1^.)"});
}

TEST(Schema, KeywordsBesideACombinationApplyToo) {
  expect_language(R"({"properties": {"a": {"$ref": "#/$defs/a~1b%20", "maxLength": 2}, "b": {}},
                      "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
                      "allOf": [{"properties": {"b": {"type": "null"}}}],
                      "$defs": {"a/b ": {"type": "string", "minLength": 1}}})",
                  {R"({"a": "x"})", R"({"b": null})"},
                  {"{^}", R"({"a": "^")", R"({"a": "xy^z)", R"({"b": ^1)"});
}

TEST(Schema, RecursionEndsAtTheDepthLimitWithoutADeadEnd) {
  const std::string open = times(kMaxValueDepth / 2 - 1, R"({"k": [)");
  expect_language(R"({"type": "object", "required": ["k"],
                      "properties": {"k": {"type": "array", "items": {"$ref": "#"}}}})",
                  {open + R"({"k": []})" + times(kMaxValueDepth / 2 - 1, "]}")},
                  {open + R"({"k": [^{)"});
  expect_language(R"({"anyOf": [{"$ref": "#"}, {"type": "null"}]})", {"null"}, {"^1"});
  expect_language(R"({"properties": {"loop": {"$ref": "#/$defs/l"}}, "$defs": {"l":
      {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/l"}}}})",
                  {"{}"}, {"{^\""});
}

TEST(Schema, OverlappingAlternativesDoNotMultiplyWithDepth) {
  expect_language(R"({"type": "array", "anyOf": [{"items": {"$ref": "#"}, "maxItems": 5},
                                                 {"items": {"$ref": "#"}, "maxItems": 6}]})",
                  {times(60, "[") + times(60, "]")}, {});
}

TEST(Schema, WhatIsNotEnforcedIsRefusedOnlyUnderStrict) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"properties": {"n": {"minimum": 1}}})", "`properties.n.minimum` is a keyword that is"},
      {R"({"oneOf": [{}]})", "`oneOf` is a keyword"},
      {R"({"type": ["null", "str"]})", "`type[1]` must be one of"},
      {R"({"required": true})", "`required` must be an array"},
      {R"({"items": 3})", "`items` must be a schema"},
      {R"({"maxLength": -1})", "`maxLength` must be from 0"},
      {R"({"$ref": "other.json"})", "`$ref` must point into this schema"},
      {R"({"$ref": "#/$defs/none"})", "`$ref` points at nothing"}};
  for (const auto& [schema, message] : cases) {
    EXPECT_CONTAINS(schema_error(schema), std::string(message));
    expect_language(schema, {R"({"n": 0})", "[0]"}, {});
  }
  EXPECT_EQ(schema_error(R"({"title": "", "default": 1, "properties": {"pattern": {}}})"),
            "no error");
}

TEST(Schema, LimitsAreRefused) {
  EXPECT_CONTAINS(schema_error(times(kMaxSchemaBytes, " ") + "{}", false), "longer than the limit");
  const std::string either = R"({"anyOf": [{"minLength": 1}, {"maxLength": 1}]})";
  EXPECT_CONTAINS(schema_error(R"({"allOf": [)" + times(40, either + ",") + "{}]}", false),
                  "over 1024 alternatives");

  std::string chain = R"({"$ref": "#/$defs/0", "$defs": {"5000": {})";
  for (int i = 0; i < 5000; ++i) {
    chain += fmt::format(R"(, "{}": {{"$ref": "#/$defs/{}"}})", i, i + 1);
  }
  EXPECT_CONTAINS(schema_error(chain + "}}", false), "chains over 128");

  // What applies to a value depends on which of the last 30 keys were "a".
  std::string subsets = R"({"properties": {"b": {"$ref": "#"},
      "a": {"allOf": [{"$ref": "#"}, {"$ref": "#/$defs/0"}]}}, "$defs": {"30": {})";
  for (int i = 0; i < 30; ++i) {
    subsets +=
        fmt::format(R"(, "{}": {{"additionalProperties": {{"$ref": "#/$defs/{}"}}}})", i, i + 1);
  }
  EXPECT_CONTAINS(schema_error(subsets + "}}", false), "too intricate");
}

TEST(Schema, ALargeOrdinarySchemaCompiles) {
  std::string properties = R"("last": {})";
  std::string definitions = R"("last": {})";
  for (int i = 0; i < 5000; ++i) {
    properties += fmt::format(R"(, "p{0}": {{"$ref": "#/$defs/d{0}"}})", i);
    definitions +=
        fmt::format(R"(, "d{0}": {{"anyOf": [{{"const": {0}}}, {{"type": "null"}}]}})", i);
  }
  expect_language(
      fmt::format(R"({{"properties": {{{}}}, "$defs": {{{}}}}})", properties, definitions),
      {R"({"p4999": 4999, "p0": null})"}, {R"({"p17": 1^8)"});
}

}  // namespace
}  // namespace lockstep::testing
