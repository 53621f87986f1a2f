// Comparisons with DeepSeek's tokenizer and encoder. The tokenizer is large, so cases are few.

#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "text/chat/chat_request.h"
#include "text/fixtures.h"

namespace lockstep::testing {
namespace {

// Calls `check` with each line's JSON, and returns their number.
template <typename Check>
int for_each_case(std::string_view path, Check check) {
  std::istringstream lines(read_file(shared_path(path)));
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    SCOPED_TRACE(fmt::format("{}:{}", path, ++count));
    check(JsonDocument(line, "the case").root());
  }
  return count;
}

Tokens ids_of(const JsonField& list) {
  Tokens tokens;
  for (const JsonField& id : list.items()) tokens.push_back(id.integer(0, INT32_MAX));
  return tokens;
}

Tokens render_messages(const PromptFormat& format, const JsonField& messages, bool thinking,
                       const std::string& fields) {
  const JsonDocument request(
      fmt::format(R"({{"messages": {}, "thinking": {{"type": "{}"}}, {}}})", messages.python_json(),
                  thinking ? "enabled" : "disabled", fields),
      "the request");
  return format.render(read_chat_request(request.root(), format.chat_format()));
}

// Returns the number of cases.
int check_prompts(std::string_view path, const PromptFormat& format, const Tokenizer& tokenizer) {
  return for_each_case(path, [&](const JsonField& test) {
    const std::string fields =
        fmt::format(R"("reasoning_effort": {}, "chat_template_kwargs": {{"drop_thinking": {}}})",
                    test["reasoning_effort"].python_json(), test["drop_thinking"].python_json());
    const Tokens tokens = render_messages(format, test["messages"],
                                          test["thinking_mode"].string() == "thinking", fields);
    EXPECT_EQ(tokenizer.decode(tokens), test["prompt"].string());
    EXPECT_EQ(tokens, ids_of(test["ids"]));
  });
}

TEST(Reference, TokenizerVectors) {
  SKIP_WITHOUT_SHARED();
  const Tokenizer tokenizer = official_tokenizer();
  EXPECT_EQ(tokenizer.size(), 129280);
  const int count = for_each_case("data/tokenizer/vectors.jsonl", [&](const JsonField& test) {
    EXPECT_EQ(tokenizer.encode(test["t"].string()), ids_of(test["ids"]));
    EXPECT_EQ(tokenizer.decode(ids_of(test["ids"])), test["t"].string());
  });
  EXPECT_EQ(count, 415);

  // From the `tokenizers` package: an emoji of Unicode 15, and a character that is no space.
  EXPECT_EQ(tokenizer.encode("so \U0001FA77\n\nnice"), (Tokens{821, 7351, 105, 118, 271, 47669}));
  EXPECT_EQ(tokenizer.encode("a  \u180E  b"), (Tokens{67, 223, 223, 115522, 239, 223, 291}));

  const std::string spaces = std::string(1 << 20, ' ') + "x";
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode(spaces)) == spaces);
}

TEST(Reference, Prompts) {
  SKIP_WITHOUT_SHARED();
  const Tokenizer tokenizer = official_tokenizer();
  const PromptFormat format(ChatFormat::kV4, tokenizer, texts_in(shared_path("data/encoding")));

  for (int pair = 1; pair <= 4; ++pair) {
    const JsonDocument input(
        read_file(shared_path(fmt::format("data/encoding/test_input_{}.json", pair))), "the pair");
    const std::string expected =
        read_file(shared_path(fmt::format("data/encoding/test_output_{}.txt", pair)));
    const JsonField root = input.root();
    const std::string tools = pair == 1 ? root["tools"].python_json() : "null";
    const Tokens tokens = render_messages(format, pair == 1 ? root["messages"] : root, pair != 4,
                                          R"("reasoning_effort": "low", "tools": )" + tools);
    EXPECT_EQ(tokenizer.decode(tokens), expected);
    EXPECT_EQ(tokens, tokenizer.encode(expected));
  }

  EXPECT_EQ(check_prompts("data/encoding/cases-0731.jsonl", format, tokenizer), 40);

  const int requests = for_each_case("data/api/greedy-V4-Flash.jsonl", [&](const JsonField& test) {
    EXPECT_EQ(std::ssize(format.render(read_chat_request(test["request"], ChatFormat::kV4))),
              test["usage"]["prompt_tokens"].integer(0, INT32_MAX));
  });
  EXPECT_EQ(requests, 4);
}

TEST(Reference, V41Prompts) {
  SKIP_WITHOUT_SHARED();
  const Tokenizer tokenizer = official_tokenizer(ChatFormat::kV41);
  const PromptFormat format(chat_format_of(tokenizer), tokenizer,
                            texts_in(shared_path("data/encoding")));
  EXPECT_EQ(check_prompts("data/encoding/cases-V4.1.jsonl", format, tokenizer), 39);
}

}  // namespace
}  // namespace lockstep::testing
