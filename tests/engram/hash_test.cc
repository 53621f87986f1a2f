#include "engram/hash.h"

#include <numeric>
#include <random>

#include "cache/counted_new.h"
#include "engram/fixtures.h"
#include "engram/multipliers.h"
#include "engram/token_map.h"
#include "support/files.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep::testing {
namespace {

// Ids fold to themselves, and the 100 after the last to the first 100.
std::vector<int32_t> flash_sized_map() {
  std::vector<int32_t> map(99092 + 100);
  for (size_t token = 0; token < map.size(); ++token) map[token] = token % 99092;
  return map;
}

TEST(TokenKey, DropsCaseMarksAndCompatibilityForms) {
  EXPECT_EQ(engram_token_key("THE"), "the");
  EXPECT_EQ(engram_token_key("Ã©"), "e");   // é
  EXPECT_EQ(engram_token_key("Ä°"), "i");   // İ
  EXPECT_EQ(engram_token_key("ï¼Į"), ",");  // a full-width comma
  EXPECT_EQ(engram_token_key("ΟΣ"), "οσ");
  EXPECT_EQ(engram_token_key("ςß"), "ςß");
  EXPECT_EQ(engram_token_key("\u0915\u093E"), "\u0915");  // a spacing mark
  EXPECT_EQ(engram_token_key("1\u20E3"), "1");            // an enclosing mark
  EXPECT_EQ(engram_token_key("\uAC01"), "\u1100\u1161\u11A8");
  EXPECT_EQ(engram_token_key("<｜User｜>"), "<|user|>");
  // The longest decomposition: 15 Arabic letters and 3 spaces.
  EXPECT_EQ(engram_token_key("\uFDFA").size(), 15 * 2 + 3);
}

TEST(TokenKey, JoinsAndStripsBlanks) {
  EXPECT_EQ(engram_token_key("ĠThe"), "the");
  EXPECT_EQ(engram_token_key(".ĊĊ"), ".");
  EXPECT_EQ(engram_token_key("aĠĉčĊb"), "a b");
  EXPECT_EQ(engram_token_key("ĊĠĊ"), " ");
  EXPECT_EQ(engram_token_key("Âł"), " ");  // a no-break space
  EXPECT_EQ(engram_token_key("\u2028x\u0085\v"), "x");
  EXPECT_EQ(engram_token_key("Ĝx"), "\x1Cx");  // a separator to Python, but not White_Space
}

TEST(TokenKey, IsTheTextIfFoldingLeavesNothing) {
  EXPECT_EQ(engram_token_key("Ìģ"), "\u0301");
  EXPECT_EQ(engram_token_key("ČĊ"), "\f\n");
  EXPECT_EQ(engram_token_key(""), "");
}

TEST(TokenKey, IsTheNameIfTheBytesAreNotWholeCharacters) {
  EXPECT_EQ(engram_token_key("AÃ"), "AÃ");
  EXPECT_EQ(engram_token_key("ġŃ"), "ġŃ");
  EXPECT_EQ(engram_token_key("íłĢ"), "íłĢ");  // a surrogate
  EXPECT_EQ(engram_token_key("Aï¿½"), "Aï¿½");
}

TEST(TokenMap, NumbersKeysByFirstAppearance) {
  // The lone byte 0xB0 has the name of the degree sign's text.
  const std::vector<std::string> names = {"b", "ĠThe", "B", "°", "THE", "Ċ", "Â°", "Ġ", "a"};
  EXPECT_EQ(engram_token_map(names), (std::vector<int32_t>{0, 1, 0, 2, 1, 3, 2, 3, 4}));
}

TEST(TokenMap, TheTokenizerGivesTheNamesAsItsFileWritesThem) {
  const Tokenizer tokenizer(read_text_file(source_path("models/demo/tokenizer.json")));
  const std::span<const std::string> names = tokenizer.token_names();
  ASSERT_EQ(std::ssize(names), tokenizer.size());
  EXPECT_EQ(names[tokenizer.encode(" ").at(0)], "Ġ");
  EXPECT_EQ(names[tokenizer.find("<｜User｜>").value()], "<｜User｜>");
}

TEST(EngramHash, HasThePublishedPrimesAndMultipliers) {
  const std::vector<std::vector<uint32_t>> primes = engram_primes(flash_engram_config());
  ASSERT_EQ(primes.size(), 2);
  EXPECT_EQ(primes[0].front(), 16000057);
  EXPECT_EQ(primes[0].back(), 16000463);
  EXPECT_EQ(primes[1].front(), 16000477);
  EXPECT_EQ(primes[1].back(), 16000889);
  EXPECT_EQ(engram_multipliers(1, 4, 99092),
            (std::vector<uint64_t>{76632096046245, 4839876093313, 35959672319349, 73987337458391}));
  EXPECT_EQ(
      engram_multipliers(14, 4, 99092),
      (std::vector<uint64_t>{67716810739261, 51510806800915, 30921347202721, 82619226485591}));
}

TEST(EngramHash, PrimesStartAtTheVocabularySize) {
  const EngramConfig config = {{0, 5}, {}, 3, 2, 32, 1};
  EXPECT_EQ(engram_primes(config),
            (std::vector<std::vector<uint32_t>>{{2, 3, 5, 7}, {11, 13, 17, 19}}));
  EXPECT_EQ(engram_primes({{0}, {}, 2, 2, 32, 113}),
            (std::vector<std::vector<uint32_t>>{{113, 127}}));
}

TEST(EngramHash, RowsFollowTheFormula) {
  const EngramConfig config = flash_engram_config();
  const std::vector<int32_t> map = flash_sized_map();
  const EngramHash hash(config, map, kSources);
  std::mt19937 random(1);
  std::vector<int32_t> tokens = {99091, 99100, 0};
  for (int i = 0; i < 40; ++i) tokens.push_back(random() % map.size());

  for (int table = 0; table < 2; ++table) {
    const std::vector<uint32_t> primes = engram_primes(config)[table];
    const std::vector<uint64_t> multipliers = engram_multipliers(config.layers[table], 4, 99092);
    std::vector<uint32_t> expected;
    for (int at = 0; at < std::ssize(tokens); ++at) {
      for (int column = 0; column < 24; ++column) {
        uint64_t mixed = 0;
        for (int back = 0; back < 2 + column / 8; ++back) {
          mixed ^= map[at < back ? 2 : tokens[at - back]] * multipliers[back];
        }
        expected.push_back(std::accumulate(primes.begin(), primes.begin() + column, 0U) +
                           mixed % primes[column]);
      }
    }
    EXPECT_EQ(rows_of_sequence(hash, 24, table, tokens), expected);
  }
}

TEST(EngramHash, NeedsOnlyTheLastTokensAndAllocatesNothing) {
  const EngramHash hash(flash_engram_config(), flash_sized_map(), kSources);
  const std::vector<int32_t> tokens = {5, 6, 7, 8, 9, 10};
  std::array<uint32_t, 24> whole{};
  std::array<uint32_t, 24> last{};
  const uint64_t before = allocations_so_far();
  hash.rows(1, tokens, whole);
  hash.rows(1, std::span(tokens).last(4), last);
  EXPECT_EQ(allocations_so_far(), before);
  EXPECT_EQ(whole, last);
}

TEST(EngramHash, RefusesATokenizerThatFoldsToAnotherCount) {
  std::vector<int32_t> map = flash_sized_map();
  map.push_back(99092);
  const std::string error = error_of([&] { EngramHash(flash_engram_config(), map, kSources); });
  EXPECT_CONTAINS(error, "m/tokenizer.json fold to 99093 ids");
  EXPECT_CONTAINS(error, "m/config.json is 99092. Use the tokenizer that was released");
}

TEST(EngramHash, RefusesAConfigThatDoesNotAddUp) {
  const auto error_with = [](auto change) {
    EngramConfig config = flash_engram_config();
    change(config);
    return error_of([&] { EngramHash(config, flash_sized_map(), kSources); });
  };
  const std::string error = error_with([](EngramConfig& config) { ++config.table_rows[1]; });
  EXPECT_CONTAINS(error, "m/config.json: `engram_num_embeddings` gives layer 14 a table of");
  EXPECT_CONTAINS(error, "add up to 384016682. Use the config that was released");
  EXPECT_CONTAINS(error_with([](EngramConfig& config) { config.table_rows.pop_back(); }),
                  "lists 2 layers, but `engram_num_embeddings` lists 1");
  EXPECT_CONTAINS(error_with([](EngramConfig& config) { config.max_ngram_size = 1; }),
                  "`engram_max_ngram_size` is 1");
  EXPECT_CONTAINS(error_with([](EngramConfig& config) { config.heads = 2000000000; }),
                  "`engram_n_heads` is 2000000000");
  EXPECT_CONTAINS(error_with([](EngramConfig& config) { config.pad_token = 99192; }),
                  "`engram_pad_token_id` in m/config.json is 99192");
}

TEST(EngramHash, RefusesATokenThatTheTokenizerLacks) {
  const EngramHash hash(flash_engram_config(), flash_sized_map(), kSources);
  const std::vector<int32_t> tokens = {99192};
  EXPECT_CONTAINS(error_of([&] { rows_of_sequence(hash, 24, 0, tokens); }),
                  "token 99192 has no Engram rows");
}

}  // namespace
}  // namespace lockstep::testing
