#include "text/grammar/schema.h"

#include <map>
#include <tuple>

#include "base/error.h"
#include "support/files.h"
#include "text/grammar/json_matcher.h"
#include "text/grammar/pattern.h"

namespace lockstep::testing {
namespace {

using Texts = std::vector<std::string>;

// A `^` in a bad text stands before the first byte to be refused. Without one, all of the text must
// be accepted, but not as a whole value.
void expect_language(std::string_view schema_text, const Texts& good, const Texts& bad,
                     SchemaOptions options = {}) {
  SCOPED_TRACE(schema_text);
  const Schema schema = compile_schema(schema_text, "the schema", options);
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

TEST(Schema, BoundsOnIntegers) {
  expect_language(R"({"type": "integer", "minimum": 18, "exclusiveMaximum": 120.0})", {"18", "119"},
                  {"^-", "^0", "1", "10", "1^2", "10^.", "20^0", "119^0"});
  expect_language(R"({"type": "integer", "minimum": -3, "maximum": 0.5, "exclusiveMinimum": true})",
                  {"-2", "0"}, {"-^3", "-^0", "^1"});
  expect_language(R"({"type": "integer", "format": "int64"})",
                  {"9223372036854775807", "-9223372036854775808"}, {"922337203685477580^8"});
}

TEST(Schema, BoundsOnOtherNumbers) {
  expect_language(R"({"type": "number", "exclusiveMinimum": 0, "maximum": 5})",
                  {"5", "5.00", "0.001", "1e-07", "0.5E+1"},
                  {"0", "0.0", "^-", "^6", "5.0^1", "1^0", "1e0^1", "0^e"});
  expect_language(R"({"type": "number", "minimum": 2.5, "exclusiveMaximum": 3})", {"2.5", "2.999"},
                  {"2", "2.^4", "^3", "2.999999999999999^9"});
  expect_language(R"({"enum": [1, 2.5, 7, "a"], "maximum": 2.5})", {"1", "2.5", R"("a")"}, {"^7"});
}

TEST(Schema, Multiples) {
  expect_language(R"({"type": "number", "multipleOf": 0.05, "minimum": -1, "maximum": 1})",
                  {"0.35", "-1", "0.100"}, {"0.3^3", "0.35^1", "1.0^5", "1^e"});
  expect_language(R"({"type": "integer", "allOf": [{"multipleOf": 4}, {"multipleOf": 1.5}],
                      "minimum": 1, "maximum": 40})",
                  {"12", "36"}, {"^4", "1^6", "3"});
}

// Against plain arithmetic, on every start of every hundredth.
TEST(Schema, ANumberStartsOnlyIfItCanEnd) {
  for (const auto& [lowest, highest, step] :
       {std::tuple{-130, 45, 15}, {995, 1210, 7}, {1, 9, 4}}) {
    const NumberRange range({{NumberDemand::kAbove, Decimal(fmt::format("{}e-2", lowest))},
                             {NumberDemand::kAtMost, Decimal(fmt::format("{}e-2", highest))},
                             {NumberDemand::kMultipleOf, Decimal(fmt::format("{}e-2", step))}},
                            false);
    std::map<std::string, bool> can_end;
    for (int value = -1500; value <= 1500; ++value) {
      const std::string text = fmt::format("{:.2f}", value / 100.0);
      const bool valid = value > lowest && value <= highest && value % step == 0;
      ASSERT_EQ(range.contains(Decimal(text)), valid) << text;
      for (size_t size = 1; size <= text.size(); ++size) can_end[text.substr(0, size)] |= valid;
    }
    for (const auto& [start, expected] : can_end)
      ASSERT_EQ(range.may_start(start), expected) << start;
  }
}

TEST(Schema, PatternsApplyToCharacters) {
  expect_language(R"({"pattern": "^[A-Z]{2}$"})", {R"("NO")", "1"},
                  {R"("N^")", R"("NO^R)", R"("^n)", R"("^\)", "\"^\xC3"});
  expect_language(R"({"pattern": "^[é中\"\\n\\x01]+$"})", {R"("é中\"\n\u0001")"},
                  {"\"\xC3^\xA8", "\"\xE4^\xB9", R"("\^t)", R"("\u00^e)", R"("\^/)"});
  expect_language(R"({"pattern": "b", "maxLength": 3})", {R"("abc")"}, {R"("aa^a)", R"("a^")"});
  expect_language(R"({"pattern": "^(aaa|b{5})+$", "minLength": 4, "maxLength": 5})", {R"("bbbbb")"},
                  {R"("^a)"});
  expect_language(R"({"enum": ["ab", "b"], "pattern": "^a"})", {R"("ab")"}, {R"("^b)"});
}

TEST(Schema, Formats) {
  const std::tuple<const char*, Texts, Texts> formats[] = {
      {"date", {"2024-02-29", "2000-02-29", "1999-12-31"}, {"1900-02-2^9", "2024-04-3^1", "000^0"}},
      {"date-time", {"2024-01-01T23:59:59.5+01:00"}, {"2024-01-01T2^4", "2024-01-01T00:00:00^\""}},
      {"duration", {"P1Y2DT3M", "P4W"}, {"P^\"", "PT^\"", "P1D^1"}},
      {"email", {"a.b+c@x-y.org"}, {"a.^.", "a@b^\"", "a@^-"}},
      {"hostname", {"a-1.b"}, {"a-^.", times(63, "a") + "^a"}},
      {"ipv4", {"0.10.199.255"}, {"25^6", "0^1"}},
      {"ipv6", {"::", "1::2", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"}, {"1::2:^:", "1:2^\""}},
      {"uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567^0"}},
      {"uri", {"https://u@[::1]:80/a%20b?c=/#d", "urn:a:b"}, {"^/", "a:^ ", "a:%2^g"}},
      {"uri-reference", {"", "../a#b"}, {"1^:"}},
      {"byte", {"YQ==", ""}, {"Y^="}}};
  for (auto [name, good, bad] : formats) {
    for (std::string& text : good) text = fmt::format("\"{}\"", text);
    for (std::string& text : bad) text.insert(0, 1, '"');
    expect_language(fmt::format(R"({{"format": "{}"}})", name), good, bad);
  }
}

TEST(Schema, FormatsThatPydanticAdds) {
  expect_language(R"({"format": "uuid4"})", {R"("9f1c2d3e-0a1b-4c2d-a3e4-0123456789AB")"},
                  {R"("9f1c2d3e-0a1b-^7)", R"("9f1c2d3e-0a1b-4c2d-^c)", R"("^")"});
  expect_language(R"({"format": "uuid7"})", {}, {R"("9f1c2d3e-0a1b-^4)"});
  expect_language(R"({"format": "uuid9"})", {R"("anything")"}, {});
  expect_language(R"({"format": "ipvanyaddress"})", {R"("10.0.0.1")", R"("::1")"}, {R"("10.0^")"});
  expect_language(R"({"format": "base64"})", {R"("aGk=")"}, {R"("aGk^")"});
}

TEST(Schema, UniqueItemsOfAFiniteSet) {
  expect_language(
      R"({"items": {"enum": ["a", "ab", 1, 1.0, 12]}, "uniqueItems": true})",
      {R"(["ab", 12, "a", 1])"},
      {R"(["a", "a^")", R"(["ab", "a^b)", "[1, 1^]", "[1, 1^.", R"([1, 12, "a", "ab"^,)"});
  expect_language(
      R"({"items": {"type": "integer", "minimum": -1, "maximum": 1}, "uniqueItems": true})",
      {"[1, -1, 0]"}, {"[-1, ^-"});
}

TEST(Schema, KeysUnderPatterns) {
  expect_language(R"({"properties": {"a1": {"minimum": 5}}, "additionalProperties": false,
                      "patternProperties": {"^a[12]$": {"type": "integer"}, "^[ab]2$": {"maximum": 3}}})",
                  {R"({"a1": 5, "a2": 3, "b2": "x"})"},
                  {R"({"a1": ^")", R"({"a2": ^4)", R"({"^c)", R"({"a2": 1, "a^2)",
                   R"({"b2": 1, "^b)", R"({"a1": 5, "a2": 3, "b2": 1^,)"});
  expect_language(R"({"propertyNames": {"enum": ["é", "è"]}, "properties": {"x": {}}})",
                  {R"({"è": 1, "é": 2})"}, {R"({"^x)", "{\"é\": 1, \"\xC3^\xA9"});
  expect_language(R"({"propertyNames": {"maxLength": 1}})", {R"({"\"": 1})"}, {R"({"a^b)"});
}

TEST(Schema, CountsOfProperties) {
  const char* schema = R"({"properties": {"c": {}, "b": {}, "a": {}}, "required": ["a"],
                           "additionalProperties": false, "minProperties": 2, "maxProperties": 2})";
  expect_language(schema, {R"({"a": 1, "c": 1})"},
                  {R"({"a": 1^})", R"({"b": 1, "^c)", R"({"a": 1, "b": 1^,)"});
  expect_language(schema, {R"({"b": 1, "a": 1})"}, {R"({"^a)"}, {.keeps_key_order = true});
}

TEST(Schema, KeysInTheSchemasOrder) {
  expect_language(R"({"properties": {"z": {}, "y": {}, "x": {}}, "required": ["y"],
                      "additionalProperties": true})",
                  {R"({"z": 1, "y": 1, "x": 1, "w": 1})", R"({"y": 1})"},
                  {R"({"^x)", R"({"^w)", R"({"y": 1, "z^")", R"({"y": 1, "w": 1, "x^")"},
                  {.keeps_key_order = true});
}

TEST(Schema, OneOfTakesExactlyOne) {
  for (const bool strict : {false, true}) {
    expect_language(R"({"type": "integer", "oneOf": [{"minimum": 3}, {"maximum": 5}]})",
                    {"2", "6", "30"}, {"3", "5"}, {.strict = strict});
    expect_language(R"({"properties": {"a": {}, "b": {}},
                        "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                    {R"({"a": 1})", R"({"b": 1})"}, {"{^}", R"({"a": 1^,)", "^1"},
                    {.strict = strict});
    expect_language(R"({"oneOf": [{"type": "string"}, {"enum": ["a", 1]}, {"pattern": "^b"}]})",
                    {R"("ac")", "2"}, {R"("a^")", R"("^b)", "1"}, {.strict = strict});
    expect_language(
        R"({"type": "array", "oneOf": [{"items": {"type": "null"}}, {"items": {"const": 1}}]})",
        {"[null]", "[1, 1]"}, {"[^]"}, {.strict = strict});
  }
}

TEST(Schema, Conditions) {
  expect_language(R"({"if": {"properties": {"k": {"const": "n"}}, "required": ["k"]},
                      "then": {"properties": {"v": {"type": "null"}}},
                      "else": {"properties": {"v": {"type": "boolean"}}}})",
                  {R"({"k": "n", "v": null})", R"({"v": true, "k": "no"})", R"({"v": true})"},
                  {R"({"k": "n", "v": ^t)", R"({"v": true, "k": "n^")", R"({"v": null^})"});
  expect_language(R"({"dependentRequired": {"a": ["b"]}})", {R"({"b": 1})", R"({"a": 1, "b": 1})"},
                  {R"({"a": 1^})"});
  expect_language(R"({"not": {"not": {"type": "null"}}})", {"null"}, {"^1"});
}

TEST(Schema, OnlyNotesThatMayMeanMorePropertiesOpenAnObject) {
  const std::string cat = R"("properties": {"kind": {"const": "cat"}})";
  const std::string tag = R"("discriminator": {"propertyName": "kind"})";
  const std::string with_more = R"({"kind": "cat", "lives": 9})";
  for (const std::string& closed :
       {fmt::format(R"({{{}, "oneOf": [{{{}}}]}})", tag, cat),
        fmt::format(R"({{{}, "anyOf": [{{{}}}]}})", tag, cat),
        fmt::format(R"({{{}, "example": {{}}, "nullable": true, "id": "a"}})", cat)}) {
    expect_language(closed, {R"({"kind": "cat"})"}, {R"({"^l)"});
  }
  expect_language(fmt::format("{{{}, {}}}", tag, cat), {with_more}, {});
  expect_language(fmt::format(R"({{{}, "x-open": true}})", cat), {with_more}, {});
}

TEST(Schema, OpenApisNullable) {
  expect_language(R"({"type": "string", "nullable": true})", {"null"}, {});
  expect_language(R"({"$schema": "x", "type": "string", "nullable": true})", {}, {"^n"});
}

TEST(Schema, WhatIsInDoubtStaysUnlessStrict) {
  const char* schema =
      R"({"oneOf": [{"type": "null"}, {"type": "number"}, {"multipleOf": 2, "type": "number"}]})";
  expect_language(schema, {"null", "3"}, {});
  expect_language(schema, {"null"}, {"^4"}, {.strict = true});
  EXPECT_CONTAINS(schema_error(R"({"not": {"multipleOf": 2}})"),
                  "`not` or `if` that is not enforced");
  // A pattern that is passed over is not turned into its opposite.
  expect_language(R"({"type": "string", "not": {"pattern": "\\bx"}})", {R"("a")"}, {});
}

TEST(Schema, AnIntricateSchemaStepsDownUnlessStrict) {
  std::string needs = R"("k": [])";
  for (int i = 0; i < 12; ++i) needs += fmt::format(R"(, "k{}": ["k"])", i);
  const std::string schema = fmt::format(R"({{"minimum": 2, "dependentRequired": {{{}}}}})", needs);
  EXPECT_CONTAINS(schema_error(schema), "over 1024 alternatives");
  expect_language(schema, {"2"}, {"1"});
}

TEST(Pattern, MatchesAsEcmaScriptDoes) {
  const std::tuple<const char*, Texts, Texts> cases[] = {
      {"", {"", "a"}, {}},
      {"^a|b$", {"ax", "xb"}, {"xa", "bx", "b\n"}},
      {R"(^\d{2,3}?\.\w*\s$)", {"12._ ", "123.\u3000"}, {"1. ", "1234. ", "12.é "}},
      {R"(^[^\d\]-]a{x.$)", {"éa{x😀"}, {"]a{xy", "-a{xy", "1a{xy", "ba{x\n"}},
      {R"(^(?<n>\p{Lu}\P{L})(?:\ud83d\ude00|\u{41})$)", {"É1😀", "A A"}, {"é1A", "AaA"}},
      {R"(^(?=.*\d)(?!.*\.\.).{3}$)", {"a1.", ".1."}, {"abc", "1..", "a1"}},
      {R"(^(?!^[-+.]*$)[+-]?\d*\.?\d*$)", {"-1.", ".5"}, {"", "-", "+."}},
      {"a(?!b)", {"abac", "a"}, {"ab"}},
      {"^(a*)*(|b)$", {"", "aab"}, {"ba"}}};
  for (const auto& [pattern, good, bad] : cases) {
    const Language language = compile_pattern(pattern, PatternScope::kAnywhere);
    for (const std::string& text : good) EXPECT_TRUE(language->matches(text)) << pattern << text;
    for (const std::string& text : bad) EXPECT_FALSE(language->matches(text)) << pattern << text;
  }
}

std::string pattern_error(std::string_view pattern) {
  return error_of([&] { compile_pattern(pattern, PatternScope::kWhole); });
}

TEST(Pattern, RefusalsGiveTheirCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"(a", "unclosed group"},
      {"a)", "not open"},
      {"[a", "ends inside"},
      {"*", "nothing to repeat"},
      {"a{2,1}", "reversed"},
      {"[b-a]", "bad range"},
      {"(?i)a", "flags"},
      {"(?<=a)", "lookbehind"},
      {"((?=a).)*", "lookahead inside"},
      {"\\b", "`\\b`"},
      {"\\p{Han}", "general category"},
      {"\\u12", "bad character code"},
      {"\xFF", "not UTF-8"},
      {times(100, "("), "over 64 deep"},
      {times(70000, "a"), "longer than the limit"}};
  for (const auto& [pattern, message] : cases) EXPECT_CONTAINS(pattern_error(pattern), message);
}

TEST(Pattern, SlowExponentialOnesAreRefused) {
  for (const char* pattern : {"[ab]*a[ab]{40}", "((a{999}){999}){999}", "(){99999999999}"}) {
    EXPECT_CONTAINS(pattern_error(pattern), "too intricate");
  }
}

TEST(Schema, WhatIsNotEnforcedIsRefusedOnlyUnderStrict) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"properties": {"n": {"contains": {}}}})", "`properties.n.contains` is a keyword that"},
      {R"({"pattern": "(a)\\1"})", "`pattern` has `\\1`, which is not enforced"},
      {R"({"format": "regex"})", "`format` names a format that is not enforced"},
      {R"({"uniqueItems": true})", "`uniqueItems` is enforced only where"},
      {R"({"multipleOf": 0})", "`multipleOf` must be positive"},
      {R"({"minimum": "1"})", "`minimum` must be a number"},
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
  EXPECT_EQ(schema_error(R"({"title": "", "id": 1, "x-a": {"contains": 1}, "format": "password",
                             "discriminator": {}, "properties": {"contains": {}}})"),
            "no error");
}

TEST(Schema, SlowLimitsAreRefused) {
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
