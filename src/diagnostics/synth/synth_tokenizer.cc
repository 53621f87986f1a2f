#include "diagnostics/synth/synth_tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/pre_tokenizer_json.h"

// Token texts in this file are as they stand between the quotes of a JSON string.

namespace lockstep {
namespace {

constexpr std::string_view kBos = "<｜begin▁of▁sentence｜>";
constexpr std::string_view kEos = "<｜end▁of▁sentence｜>";
constexpr std::string_view kPad = "<｜▁pad▁｜>";
constexpr auto kMarkers = std::to_array<std::string_view>({
    "<｜fim▁hole｜>",
    "<｜fim▁begin｜>",
    "<｜fim▁end｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<think>",
    "</think>",
    "｜DSML｜",
    "<｜latest_reminder｜>",
    "<｜action｜>",
    "<｜query｜>",
    "<｜authority｜>",
    "<｜domain｜>",
    "<｜title｜>",
    "<｜read_url｜>",
});
constexpr auto kV41Markers =
    std::to_array<std::string_view>({"<｜deepseek_image｜>", "<｜System｜>"});

constexpr std::string_view kSpace = "Ġ";

// Byte-level BPE spells a visible Latin-1 byte as itself, and the other 68 from U+0100 on.
void add_byte_tokens(std::vector<std::string>& tokens) {
  for (const auto& [first, last] : {std::pair{0x21, 0x7E}, {0xA1, 0xAC}, {0xAE, 0x143}}) {
    for (int code = first; code <= last; ++code) tokens.push_back(fmt::format("\\u{:04x}", code));
  }
}

// Grows words from a space, shortest first, with vowels and consonants in turn. Each is the merge
// of an earlier word and a letter, so it encodes as one token.
std::vector<std::string> make_words(size_t count) {
  constexpr std::string_view kVowels = "aeiou";
  constexpr std::string_view kConsonants = "bcdfghjklmnpqrstvwxyz";
  std::vector<std::string> words;
  for (char letter = 'a'; letter <= 'z'; ++letter) words.push_back(std::string(kSpace) + letter);
  for (size_t stem = 0; words.size() < count; ++stem) {
    const bool after_vowel = kVowels.find(words[stem].back()) != std::string_view::npos;
    for (const char letter : after_vowel ? kConsonants : kVowels)
      words.push_back(words[stem] + letter);
  }
  words.resize(count);
  return words;
}

std::vector<std::string_view> markers_of(const Config& config) {
  std::vector<std::string_view> markers(kMarkers.begin(), kMarkers.end());
  if (config.architecture == Architecture::kV41)
    markers.insert(markers.end(), kV41Markers.begin(), kV41Markers.end());
  return markers;
}

// By id. BOS and EOS are where the config says, and the markers come last, as they do officially.
std::vector<std::string> make_vocabulary(const Config& config,
                                         const std::vector<std::string>& words) {
  std::vector<std::string> others = {std::string(kPad)};
  add_byte_tokens(others);
  others.insert(others.end(), words.begin(), words.end());
  for (const std::string_view marker : markers_of(config)) others.emplace_back(marker);

  std::vector<std::string> tokens(config.vocab_size);
  tokens[config.bos_token] = kBos;
  tokens[config.eos_token] = kEos;
  auto next = others.begin();
  for (std::string& token : tokens) {
    if (token.empty()) token = std::move(*next++);
  }
  return tokens;
}

std::string added_tokens_json(const std::vector<std::string>& tokens) {
  std::vector<std::string> entries;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string& token = tokens[id];
    if (token.starts_with('\\') || token.starts_with(kSpace)) continue;
    const bool special = token == kBos || token == kEos || token == kPad;
    entries.push_back(
        fmt::format(R"({{"id": {}, "content": "{}", "single_word": false, )"
                    R"("lstrip": false, "rstrip": false, "normalized": {}, "special": {}}})",
                    id, token, !special, special));
  }
  return fmt::format("[\n{}\n]", fmt::join(entries, ",\n"));
}

std::string model_json(const std::vector<std::string>& tokens,
                       const std::vector<std::string>& words) {
  std::vector<std::string> vocabulary;
  vocabulary.reserve(tokens.size());
  for (const std::string& token : tokens) {
    vocabulary.push_back(fmt::format(R"("{}": {})", token, vocabulary.size()));
  }
  std::vector<std::string> merges;
  merges.reserve(words.size());
  for (const std::string& word : words) {
    merges.push_back(fmt::format(R"("{} {}")", word.substr(0, word.size() - 1), word.back()));
  }
  return fmt::format(R"({{"type": "BPE", "dropout": null, "unk_token": null, "fuse_unk": false,
"continuing_subword_prefix": null, "end_of_word_suffix": null, "byte_fallback": false,
"vocab": {{{}}},
"merges": [{}]}})",
                     fmt::join(vocabulary, ", "), fmt::join(merges, ", "));
}

}  // namespace

std::string synthetic_tokenizer_json(const Config& config) {
  const int fixed_tokens = 3 + 256 + static_cast<int>(markers_of(config).size());
  if (config.vocab_size < fixed_tokens) {
    fail("a vocab_size of {} cannot hold the bytes and the control tokens. Use {} or more.",
         config.vocab_size, fixed_tokens);
  }
  if (config.bos_token == config.eos_token) {
    fail("bos_token_id and eos_token_id are both {}. Give them different ids.", config.bos_token);
  }
  const std::vector<std::string> words = make_words(config.vocab_size - fixed_tokens);
  const std::vector<std::string> tokens = make_vocabulary(config, words);
  return fmt::format(R"({{
"version": "1.0", "truncation": null, "padding": null,
"added_tokens": {0},
"normalizer": {{"type": "Sequence", "normalizers": []}},
"pre_tokenizer": {1},
"post_processor": {{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false}},
"decoder": {{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true}},
"model": {2}
}}
)",
                     added_tokens_json(tokens), pre_tokenizer_json(), model_json(tokens, words));
}

std::string synthetic_tokenizer_config_json(const Config& config) {
  return fmt::format(R"({{
  "tokenizer_class": "PreTrainedTokenizerFast",
  "model_max_length": {0},
  "bos_token": "{1}",
  "eos_token": "{2}",
  "pad_token": "{2}",
  "add_bos_token": false,
  "add_eos_token": false,
  "clean_up_tokenization_spaces": false
}}
)",
                     config.max_positions, kBos, kEos);
}

}  // namespace lockstep
