// An input is a tokenizer.json, a NUL and a text. The word BYTES in the file stands for the 256
// entries that every vocabulary needs. Without a file, the demo model's tokenizer is used.

#include <fmt/format.h>

#include <optional>

#include "fuzz/target.h"
#include "text/tokenizer/detokenizer.h"

namespace lockstep::fuzz {
namespace {

std::string with_byte_entries(std::string_view file) {
  static const std::string entries = [] {
    std::string text;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      text +=
          fmt::format(R"({}"\u{:04x}":{})", byte > 0 ? "," : "", printable ? byte : spare++, byte);
    }
    return text;
  }();
  constexpr std::string_view kMark = R"("BYTES":0)";
  std::string json(file);
  const size_t at = json.find(kMark);
  return at == std::string::npos ? json : json.replace(at, kMark.size(), entries);
}

void check_encoding(const Tokenizer& tokenizer, std::string_view text, bool may_give_up) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> plain;
  if (refused([&] {
        tokens = tokenizer.encode(text);
        plain = tokenizer.encode_plain(text);
      })) {
    REQUIRE(may_give_up || !is_utf8(text));
    return;
  }
  REQUIRE(tokenizer.decode(tokens) == text);
  REQUIRE(tokenizer.decode(plain) == text);
  for (const int32_t token : plain) REQUIRE(!tokenizer.is_added(token));
  bool has_added = false;
  for (const int32_t token : tokens) {
    REQUIRE(!tokenizer.bytes_of(token).empty());
    if (!tokenizer.is_added(token)) continue;
    has_added = true;
    REQUIRE(tokenizer.find(tokenizer.bytes_of(token)) == token);
  }
  REQUIRE(has_added || tokens == plain);
}

// Reads the bytes as token ids, of which a few are out of range.
void check_decoding(const Tokenizer& tokenizer, std::string_view bytes) {
  std::vector<int32_t> tokens;
  Detokenizer detokenizer(tokenizer);
  std::string streamed;
  while (!bytes.empty()) {
    const unsigned low = take_byte(bytes);
    tokens.push_back(static_cast<int32_t>((low + 256 * take_byte(bytes)) % (tokenizer.size() + 2)) -
                     1);
    const std::string piece = detokenizer.push(tokens.back());
    REQUIRE(is_utf8(piece));
    streamed += piece;
  }
  REQUIRE(streamed + detokenizer.finish() == tokenizer.decode(tokens));
}

void run_tokenizer(std::string_view input) {
  const auto [file, text] = split_at(input, '\0');
  std::optional<Tokenizer> tokenizer;
  if (file.empty()) {
    tokenizer = demo_tokenizer();
  } else {
    const std::filesystem::path path = scratch_file("tokenizer.json", with_byte_entries(file));
    if (refused([&] { tokenizer.emplace(read_text_file(path)); })) return;
  }
  // A pattern from the input may backtrack beyond the matcher's limits.
  check_encoding(*tokenizer, text, !file.empty());
  check_decoding(*tokenizer, text);
}

constexpr const char* kFullTokenizer = R"json({"added_tokens":[
{"id":300,"content":"<think>","lstrip":false,"normalized":false},
{"id":301,"content":"<t","normalized":true},{"id":259,"content":"abc"}],
"normalizer":{"type":"Sequence","normalizers":[]},"decoder":{"type":"ByteLevel"},
"post_processor":{"type":"TemplateProcessing","single":[{"Sequence":{"id":"A"}}]},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[
{"type":"Split","pattern":{"Regex":"\\p{N}{1,3}"},"behavior":"Isolated","invert":false},
{"type":"Split","pattern":{"Regex":" ?\\p{L}+|\\s+(?!\\S)"},"behavior":"Isolated"},
{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]},
"model":{"type":"BPE","dropout":null,"end_of_word_suffix":"",
"vocab":{"BYTES":0,"aa":256,"ab":257,"bc":258,"abc":259,"ĠĠ":260,"Ã©":261,"中":262},
"merges":["a a","b c","a b","ab c","Ġ Ġ","Ã ©"]}})json";

constexpr const char* kLeastTokenizer = R"({"pre_tokenizer":{"type":"ByteLevel","use_regex":false},
"model":{"type":"BPE","vocab":{"":256,"BYTES":0,"aa":256,"aaa":257},
"merges":[["a","a"],["aa","a"]]}})";

}  // namespace

Target tokenizer_target() {
  const std::string text = std::string(1, '\0') +
                           "aaaa abc   é中文 12345<think><t\r\n\n😀\U0001FAE9 it's ｜DSML｜ x\u0301";
  return {run_tokenizer,
          {text, kFullTokenizer + text, kLeastTokenizer + text},
          {"<｜User｜>", "</think>", "\xE4\xB8", "\xF0\x9F", "\xED\xA0\x80", "\u3000", "\u200D",
           "ア", "\U0001E4D0", "\U00011F50", "\\\\K", "(?<=a)", "*", "Ġ"}};
}

}  // namespace lockstep::fuzz
