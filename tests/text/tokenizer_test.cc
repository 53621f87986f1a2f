#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <random>
#include <thread>

#include "text/fixtures.h"
#include "text/tokenizer/detokenizer.h"
#include "text/utf8.h"

namespace lockstep::testing {
namespace {

Tokens bytes_as_tokens(std::string_view bytes) {
  Tokens tokens;
  for (const char byte : bytes) tokens.push_back(static_cast<uint8_t>(byte));
  return tokens;
}

// The toy's merges, applied in the slow and obvious way.
Tokens merge_one_at_a_time(std::string_view word) {
  constexpr int32_t kMerges[][3] = {
      {'a', 'a', kAa}, {'b', 'c', kBc}, {'a', 'b', kAb}, {kAb, 'c', kAbc}};
  Tokens tokens = bytes_as_tokens(word);
  for (size_t rank = 0; rank < std::size(kMerges);) {
    const int32_t* merge = kMerges[rank++];
    const auto pair = std::search(tokens.begin(), tokens.end(), merge, merge + 2);
    if (pair == tokens.end()) continue;
    *tokens.erase(pair) = merge[2];
    rank = 0;
  }
  return tokens;
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  EXPECT_EQ(tokenizer.encode("abc aaa"), (Tokens{'a', kBc, ' ', kAa, 'a'}));
  EXPECT_EQ(tokenizer.encode(""), Tokens{});
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string word(random() % 40, 'a');
    for (char& letter : word) letter = "abc"[random() % 3];
    ASSERT_EQ(tokenizer.encode(word), merge_one_at_a_time(word)) << word;
  }
}

TEST(Tokenizer, RecognisesAddedTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  const std::string text = "<<think>a<｜end▁of▁sentence｜><thin";
  EXPECT_EQ(tokenizer.encode(text), (Tokens{'<', 304, 'a', kToyEos, '<', 't', 'h', 'i', 'n'}));
  EXPECT_EQ(tokenizer.encode_plain(text), bytes_as_tokens(text));
  EXPECT_EQ(tokenizer.find("<think>"), 304);
  EXPECT_EQ(tokenizer.find("<think>a"), std::nullopt);
  EXPECT_EQ(tokenizer.find("aa"), std::nullopt);
}

TEST(Tokenizer, PlainTextNeverMergesIntoAnAddedToken) {
  const Tokenizer tokenizer =
      tokenizer_from(replaced(toy_tokenizer_json(), R"("added_tokens": [)",
                              R"("added_tokens": [{"id": 256, "content": "aa"},)"));
  EXPECT_EQ(tokenizer.encode("aa"), Tokens{kAa});
  EXPECT_EQ(tokenizer.encode_plain("aa"), (Tokens{'a', 'a'}));
}

TEST(Tokenizer, UndefinedIdsHaveNoBytes) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  EXPECT_EQ(tokenizer.size(), 310);
  EXPECT_EQ(tokenizer.bytes_of(kSpaces), "  ");
  for (const int32_t id : {-1, 280, 310}) EXPECT_EQ(tokenizer.bytes_of(id), "");
}

TEST(Tokenizer, RefusesInvalidUtf8WithItsOffset) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  for (const char* text :
       {"é \xFF", "é \xC0\x80", "é \xED\xA0\x80", "é \xF4\x90\x80\x80", "é \xE4\xB8"}) {
    EXPECT_CONTAINS(error_of([&] { tokenizer.encode(text); }), "UTF-8 at byte 3");
    EXPECT_CONTAINS(error_of([&] { tokenizer.encode_plain(text); }), "UTF-8 at byte 3");
  }
}

TEST(Tokenizer, ReadsMergesAsPairsWithBomAndCrlf) {
  const std::string json = replaced(toy_tokenizer_json(), R"("b c")", R"(["b", "c"])");
  const Tokenizer tokenizer = tokenizer_from("\xEF\xBB\xBF" + replaced(json, "\n", "\r\n"));
  EXPECT_EQ(tokenizer.encode("abc"), (Tokens{'a', kBc}));
}

TEST(Tokenizer, RefusesByNameWhatItWouldNotFollow) {
  constexpr const char* kEdits[][3] = {
      {"\"BPE\"", "\"Unigram\"", "`model.type` is \"Unigram\""},
      {"\"byte_fallback\": false", "\"byte_fallback\": true", "`model.byte_fallback`"},
      {"\"byte_fallback\": false", "\"dropout\": 0.1", "`model.dropout`"},
      {"\"normalizer\": null", R"("normalizer": {"type": "NFC"})", "`normalizer.type` is \"NFC\""},
      {"\"lstrip\": false", "\"lstrip\": true", "`added_tokens[0].lstrip`"},
      {"Isolated", "Removed", "pretokenizers[0].behavior"},
      {"\"use_regex\": false", "\"use_regex\": true", "pretokenizers[1].use_regex"},
      {"{L}+", "{L}+(", "is not a valid pattern"},
      {R"({"type": "ByteLevel"})",
       R"({"type": "TemplateProcessing", "single": [{"SpecialToken": 1}]})",
       "post_processor.single[0]"},
      {"\"ab c\"", "\"ab d\"", "`model.merges[3]` needs \"abd\""},
      {"\"ab c\"", "\"abc\"", "must be two tokens"},
      {"\"aa\": 256", "\"aa\": 257", "the id of another token"},
      {"\"aa\": 256", "\"aa\": 4000000000", "`model.vocab.aa` must be from 0"},
      {R"("\u0041": 65,)", "", "no plain token for byte 65"}};
  for (const auto* edit : kEdits) {
    const std::string json = replaced(toy_tokenizer_json(), edit[0], edit[1]);
    const std::string error = error_of([&] { tokenizer_from(json); });
    EXPECT_CONTAINS(error, "tokenizer.json");
    EXPECT_CONTAINS(error, edit[2]);
  }
}

// Quadratic time would take hours here.
TEST(Tokenizer, EncodesAMegabyteLongWord) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  EXPECT_TRUE(tokenizer.encode(std::string(1 << 20, 'a')) == Tokens(1 << 19, kAa));
}

TEST(Tokenizer, SurvivesAPatternThatOverflowsTheJitStack) {
  const Tokenizer tokenizer =
      tokenizer_from(replaced(toy_tokenizer_json(), R"(\\p{L}+)", "(a|ab|b)+"));
  EXPECT_TRUE(tokenizer.encode(std::string(40000, 'a')) == Tokens(20000, kAa));
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  const auto work = [&](std::string_view word) {
    for (int i = 0; i < 2000; ++i) ASSERT_EQ(tokenizer.encode(word), merge_one_at_a_time(word));
  };
  const std::jthread other(work, "aabcab");
  work("cbaaabbcabca");
}

TEST(Detokenizer, HoldsBackPartOfACharacter) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  Detokenizer stream(tokenizer);
  EXPECT_EQ(stream.push(0xE4), "");
  EXPECT_EQ(stream.push(0xB8), "");
  EXPECT_EQ(stream.push(0xAD), "中");
  EXPECT_EQ(stream.push(0xE4), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  EXPECT_EQ(stream.finish(), "");
}

// The expected texts are those of Python's `bytes.decode(errors="replace")`.
TEST(Detokenizer, ReplacesInvalidBytesAsUnicodeRecommends) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  EXPECT_EQ(tokenizer.decode(bytes_as_tokens("x\xF1\x80\x80\xE1\x80\xC2y\x80z\x80\xBF")),
            "x\uFFFD\uFFFD\uFFFDy\uFFFDz\uFFFD\uFFFD");
  EXPECT_EQ(tokenizer.decode(bytes_as_tokens("\xED\xA0\x80\xF0\x9F\x98")),
            "\uFFFD\uFFFD\uFFFD\uFFFD");
}

TEST(Detokenizer, PiecesAreValidAndAddUpToWholeDecoding) {
  const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json());
  constexpr int32_t kChoices[] = {'a',  0x80, 0x9F, 0xA0, 0xBF, 0xC2, 0xE0,
                                  0xE4, 0xED, 0xF0, 0xF4, 0xFF, 280,  kToyEos};
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    Tokens tokens(random() % 12);
    Detokenizer stream(tokenizer);
    std::string text;
    for (int32_t& token : tokens) {
      token = kChoices[random() % std::size(kChoices)];
      const std::string piece = stream.push(token);
      ASSERT_EQ(find_invalid_utf8(piece), std::string::npos);
      text += piece;
    }
    ASSERT_EQ(text + stream.finish(), tokenizer.decode(tokens));
  }
}

}  // namespace
}  // namespace lockstep::testing
