// Against the official tokenizer's values and those of the tiny V4.1 oracle.

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "checkpoint/safetensors/safetensors.h"
#include "engram/fixtures.h"
#include "engram/multipliers.h"
#include "engram/token_map.h"
#include "support/files.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace lockstep::testing {
namespace {

std::string read_gzip(const std::filesystem::path& path) {
  gzFile file = gzopen(path.c_str(), "rb");
  if (file == nullptr) fail("cannot open {}", path.string());
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  for (int count = 0; (count = gzread(file, buffer.data(), buffer.size())) > 0;) {
    contents.append(buffer.data(), count);
  }
  gzclose(file);
  return contents;
}

std::vector<int32_t> official_token_map() {
  const std::string bytes = read_gzip(shared_path("data/engram/V4.1-token-map.u32.gz"));
  std::vector<int32_t> map(bytes.size() / sizeof(int32_t));
  std::memcpy(map.data(), bytes.data(), map.size() * sizeof(int32_t));
  return map;
}

template <typename T>
std::vector<int64_t> flattened(const std::vector<std::vector<T>>& rows) {
  std::vector<int64_t> all;
  for (const std::vector<T>& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

TEST(EngramReference, TheOfficialTokenizerFoldsToThePublishedMap) {
  SKIP_WITHOUT_SHARED();
  const Tokenizer tokenizer(
      {"tokenizer.json", read_gzip(shared_path("data/tokenizer/V4.1-tokenizer.json.gz"))});
  const std::vector<int32_t> map = engram_token_map(tokenizer.token_names());
  EXPECT_EQ(map, official_token_map());

  const Json vectors = read_json(shared_path("data/engram/V4.1-vectors.json"));
  EXPECT_EQ(to_hex(sha256({std::as_bytes(std::span(map))})),
            vectors["token_map_sha256"].get<std::string>());
  ASSERT_EQ(vectors["fold_examples"].size(), 34);
  for (const Json& example : vectors["fold_examples"]) {
    const std::string& name = tokenizer.token_names()[example["id"].get<int>()];
    EXPECT_EQ(name, example["name"].get<std::string>());
    EXPECT_EQ(engram_token_key(name), example["key"].get<std::string>());
  }
}

TEST(EngramReference, EachCharacterFoldsAsPublished) {
  SKIP_WITHOUT_SHARED();
  const Json characters = read_json(shared_path("data/engram/V4.1-folded-characters.json"));
  ASSERT_EQ(characters.size(), 1136);
  // Between characters that are never stripped, and that spell no byte.
  const auto framed = [](const std::vector<std::string>& codes) {
    std::string text = "中";
    for (const std::string& code : codes) append_character(std::stoi(code, nullptr, 16), text);
    return text + "中";
  };
  for (const auto& [code, folded] : characters.items()) {
    EXPECT_EQ(engram_token_key(framed({code})), framed(folded.get<std::vector<std::string>>()))
        << code;
  }
}

TEST(EngramReference, RowsOfTheRealTablesAreAsPublished) {
  SKIP_WITHOUT_SHARED();
  const Json vectors = read_json(shared_path("data/engram/V4.1-vectors.json"));
  const EngramConfig config = flash_engram_config();
  EXPECT_EQ(engram_primes(config), vectors["primes"].get<std::vector<std::vector<uint32_t>>>());
  const EngramHash hash(config, official_token_map(), kSources);
  ASSERT_EQ(vectors["cases"].size(), 8);
  for (const Json& text : vectors["cases"]) {
    for (int table = 0; table < 2; ++table) {
      const auto tokens = text["ids"].get<std::vector<int32_t>>();
      EXPECT_EQ(flattened<uint32_t>({rows_of_sequence(hash, 24, table, tokens)}),
                flattened(text["rows"][table].get<std::vector<std::vector<uint32_t>>>()))
          << text["text"].get<std::string>();
    }
  }
}

TEST(EngramReference, TheTinyModelAndItsWideVariantMatchTheOracle) {
  SKIP_WITHOUT_SHARED();
  const TensorMap oracle = read_safetensors(shared_path("oracle/tiny-v41/expected.safetensors"));
  const auto expected = [&](const std::string& name) { return oracle.at(name).read_integers(); };
  const Tokenizer tokenizer(read_text_file(shared_path("oracle/tiny-v41/tokenizer.json")));
  const std::vector<int32_t> map = engram_token_map(tokenizer.token_names());
  const EngramConfig tiny = {{1, 3}, {660, 864}, 4, 2, 64, 100, 326, 2};
  const EngramConfig wide = {{1, 3}, {384000346, 384000830}, 4, 2, 64, 64000000, 326, 2};

  EXPECT_EQ(flattened<int32_t>({map}), expected("engram.token_map"));
  EXPECT_EQ(flattened(engram_primes(tiny)), expected("engram.primes"));
  EXPECT_EQ(flattened<uint64_t>({engram_multipliers(1, 4, 326), engram_multipliers(3, 4, 326)}),
            expected("engram.multipliers"));
  for (const auto& [name, config] : {std::pair("s131", tiny), std::pair("wide", wide)}) {
    const EngramHash hash(config, map, kSources);
    const std::vector<int64_t> ids = expected(fmt::format("{}.tokens", name));
    const std::vector<int32_t> tokens(ids.begin(), ids.end());
    for (int table = 0; table < 2; ++table) {
      EXPECT_EQ(flattened<uint32_t>({rows_of_sequence(hash, 6, table, tokens)}),
                expected(fmt::format("{}.layers.{}.engram_rows", name, config.layers[table])));
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
