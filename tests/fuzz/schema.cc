// An input is a byte of settings, a JSON schema, a NUL, and the reply that a model would like to
// write. Where the constraint forbids that, some allowed token is taken.

#include <optional>
#include <random>

#include "fuzz/plain_validator.h"
#include "fuzz/target.h"
#include "text/chat/reply_parser.h"
#include "text/control_tokens.h"
#include "text/grammar/reply_constraint.h"

namespace lockstep::fuzz {
namespace {

constexpr int kMaxDraws = 40;

class Walk {
 public:
  Walk(ReplyConstraint constraint, unsigned seed)
      : constraint_(std::move(constraint)), random_(seed) {}

  // Empty if the reply did not end.
  std::vector<int32_t> follow(std::string_view wish) {
    static const int32_t dsml = demo_tokenizer().find(kDsmlToken).value();
    for (int draws = 0; draws < kMaxDraws;) {
      if (wish.empty() && constraint_.allows(eos())) return tokens_;
      if (!wish.empty() && take(wish[0] == '\xFF' ? dsml : byte_token(wish[0]))) {
        wish.remove_prefix(1);
        continue;
      }
      ++draws;
      const int32_t token = draw(wish.empty());
      if (token == eos()) return tokens_;
      REQUIRE(take(token));
      if (random_() % 2 == 0) take_byte(wish);
    }
    return {};
  }

  static int32_t eos() {
    static const int32_t token = demo_tokenizer().find(kEosToken).value();
    return token;
  }

 private:
  bool take(int32_t token) {
    if (!constraint_.accept(token)) return false;
    tokens_.push_back(token);
    return true;
  }

  int32_t draw(bool wants_end) {
    const uint32_t* mask = constraint_.mask(storage_);
    REQUIRE(mask != nullptr);
    const auto allowed = [&](int32_t token) { return (mask[token / 32] >> token % 32 & 1) != 0; };
    const int size = demo_tokenizer().size();
    for (int sample = 0; sample < 4; ++sample) {
      const auto token = static_cast<int32_t>(random_() % size);
      REQUIRE(allowed(token) == constraint_.allows(token));
    }
    for (const char closer : std::string_view(wants_end ? "}]\"," : "")) {
      if (allowed(byte_token(closer))) return byte_token(closer);
    }
    const auto start = static_cast<int32_t>(random_() % size);
    for (int32_t step = 0; step < size; ++step) {
      if (allowed((start + step) % size)) return (start + step) % size;
    }
    report_broken("some token is allowed", __FILE__, __LINE__);
  }

  ReplyConstraint constraint_;
  std::minstd_rand random_;
  TokenMask storage_;
  std::vector<int32_t> tokens_;
};

void run_schema(std::string_view input) {
  static const auto trie = std::make_shared<TokenTrie>(demo_tokenizer(), demo_tokenizer().size());
  const unsigned settings = take_byte(input);
  const bool strict = (settings & 1) != 0;
  const bool of_tool = (settings & 2) != 0;
  const ChatFormat format = (settings & 128) != 0 ? ChatFormat::kV41 : ChatFormat::kV4;
  const std::string schema(split_at(input, '\0').first);
  if (schema.empty() || schema == kJsonObject) return;

  Conversation conversation;
  if (of_tool) {
    conversation.tools = {{"f", "", schema, strict}};
    conversation.tool_choice = ToolChoice::kRequired;
  } else {
    conversation.response_schema = schema;
    conversation.strict_response = strict;
  }
  const ReplyStart start = of_tool ? ReplyStart::kToolCalls : ReplyStart::kContent;
  std::optional<ReplyConstraint> constraint;
  if (refused([&] { constraint.emplace(trie, Walk::eos(), format, conversation, start); })) return;
  const std::vector<int32_t> tokens =
      Walk(constraint.value(), settings).follow(split_at(input, '\0').second);
  if (tokens.empty()) return;

  ReplyParser parser(demo_tokenizer(), format, start, conversation.tools);
  Reply reply;
  for (const int32_t token : tokens) reply += parser.push(token);
  reply += parser.finish(ReplyEnd::kComplete);
  // Without `strict`, keywords may be passed over.
  const std::string kept = strict ? schema : "true";
  if (of_tool) {
    REQUIRE(!reply.tool_calls.empty() && reply.content.empty());
    for (const ToolCall& call : reply.tool_calls) REQUIRE(!breaks_schema(call.arguments, kept));
  } else {
    REQUIRE(!breaks_schema(reply.content, kept));
  }
}

}  // namespace

Target schema_target() {
  const std::pair<const char*, const char*> examples[] = {
      {R"({"type":"object","properties":{"a":{"type":"string","minLength":1,"maxLength":3},)"
       R"("b":{"type":["integer","null"]}},"required":["a"],"additionalProperties":false})",
       R"({"a": "é\n", "b": -12})"},
      {R"({"$defs":{"t/":{"anyOf":[{"type":"number"},{"type":"array","items":{"$ref":"#/$defs/t~1"},)"
       R"("maxItems":2}]}},"properties":{"b":{"$ref":"#/$defs/t~1"},"a":{"$ref":"#"}}})",
       "{\n  \"b\": [1.5e-3, []]}"},
      {R"({"allOf":[{"required":["b"]},{"additionalProperties":{"enum":[1,"x",true,[2],{"k":0.5}]}}]})",
       R"({"b":{"k":0.5},"\u00e9":"x"})"},
      {R"({"prefixItems":[{"const":"\"q"},true],"items":{"type":"boolean"},"minItems":2})",
       R"(["\"q","\ud83d\ude00",false])"},
      {R"({"oneOf":[{"pattern":"a"},{"items":[{"$ref":"#/oneOf/0"}]}],"patternProperties":{}})",
       R"({"arguments":{}})"},
      {R"({"properties":{"a":{"type":"string","pattern":"^(?!xx)[x-zé]{1,4}\\d*$","minLength":2},)"
       R"("b":{"type":"number","exclusiveMinimum":-2,"maximum":7.5,"multipleOf":0.25}},)"
       R"("required":["b"],"maxProperties":2,"dependentRequired":{"b":["a"]}})",
       R"({"a":"xé1","b":1.75})"},
      {R"({"patternProperties":{"^[ab]$":{"items":{"enum":[1,"x",null]},"uniqueItems":true}},)"
       R"("propertyNames":{"maxLength":1},"minProperties":2,"additionalProperties":{"format":"date"}})",
       R"({"a":[1,"x"],"c":"2024-02-29"})"},
      {R"({"oneOf":[{"properties":{"a":{"maxLength":1},"b":{"minimum":0}},"required":["a"]},)"
       R"({"properties":{"b":{"not":{"enum":[1,"x"]}}},"additionalProperties":false}],)"
       R"("if":{"required":["b"]},"then":{"minProperties":1},"else":{"type":"object"}})",
       R"({"a":"x","b":1})"}};
  const std::string call =
      "<\xFFinvoke name=\"f\">\n<\xFFparameter name=\"a\" string=\"true\">x</\xFFparameter>\n"
      "<\xFFparameter name=\"b\" string=\"false\">1</\xFFparameter>\n"
      "</\xFFinvoke>\n</\xFFtool_calls>";
  std::vector<std::string> seeds;
  for (const auto& [schema, value] : examples) {
    for (const char* settings : {"0", "1"})
      seeds.push_back(settings + (schema + ('\0' + std::string(value))));
    for (const char* settings : {"2", "3"}) seeds.push_back(settings + (schema + ('\0' + call)));
  }
  return {run_schema,
          seeds,
          {"arguments", "#/properties/a", "#/anyOf/0", "%25", "~0", "</\xFFparameter>\n", "\\u0041",
           "\\ud83d", "[[[[[[[[", "e+99", "(?=", "{2,}", "[^a]", "\"not\":", "\"oneOf\":"}};
}

}  // namespace lockstep::fuzz
