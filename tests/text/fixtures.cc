#include "text/fixtures.h"

#include <zlib.h>

#include "base/error.h"
#include "base/file.h"
#include "text/chat/chat_request.h"

namespace lockstep::testing {
namespace {

constexpr std::pair<std::string_view, std::string_view> kToyControlTokens[] = {
    {"<｜begin▁of▁sentence｜>", "[B]"},
    {"<｜end▁of▁sentence｜>", "[E]"},
    {"<｜User｜>", "[U]"},
    {"<｜Assistant｜>", "[A]"},
    {"<think>", "[T]"},
    {"</think>", "[/T]"},
    {"｜DSML｜", "[D]"},
    {"<｜latest_reminder｜>", "[R]"},
    {"<｜action｜>", "[action]"},
    {"<｜title｜>", "[title]"},
    {"<｜System｜>", "[S]"}};

// GPT-2's alphabet: three runs of bytes move to U+0100 and above.
int spelling_of(int byte) {
  if (byte <= 32) return 256 + byte;
  if (byte >= 127 && byte <= 160) return 289 + byte - 127;
  return byte == 173 ? 323 : byte;
}

}  // namespace

std::string toy_tokenizer_json(ChatFormat format) {
  std::string json = R"({"added_tokens": [)";
  int id = kToyBos;
  for (const auto& [name, short_form] : kToyControlTokens) {
    if (short_form == "[S]" && format == ChatFormat::kV4) continue;
    json += fmt::format(R"({}{{"id": {}, "content": "{}", "lstrip": false, "normalized": {}}})",
                        id == kToyBos ? "" : ",\n", id, name, id > kToyEos);
    ++id;
  }
  json += R"(],
    "normalizer": null,
    "post_processor": {"type": "ByteLevel"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "\\p{L}+|\\s+"}, "behavior": "Isolated"},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
    "model": {"type": "BPE", "byte_fallback": false, "vocab": {)";
  for (int byte = 0; byte < 256; ++byte) {
    json += fmt::format(R"("\u{:04x}": {}, )", spelling_of(byte), byte);
  }
  return json + R"("aa": 256, "ab": 257, "bc": 258, "abc": 259, "ĠĠ": 260},
    "merges": ["a a", "b c", "a b", "ab c", "Ġ Ġ"]}})";
}

Tokenizer tokenizer_from(std::string_view json) {
  return Tokenizer({"tokenizer.json", std::string(json)});
}

Tokenizer official_tokenizer(ChatFormat format) {
  const char* name = format == ChatFormat::kV4 ? "V4-tokenizer.json.gz" : "V4.1-tokenizer.json.gz";
  gzFile file = gzopen((shared_path("data/tokenizer") / name).c_str(), "rb");
  if (file == nullptr) fail("cannot open the official tokenizer");
  std::string json;
  char buffer[1 << 16];
  for (int count = 0; (count = gzread(file, buffer, sizeof(buffer))) > 0;)
    json.append(buffer, count);
  gzclose(file);
  return tokenizer_from(json);
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  size_t at = text.find(from);
  EXPECT_NE(at, std::string::npos) << from;
  for (; at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

ToyModel::ToyModel(ChatFormat format)
    : tokenizer(tokenizer_from(toy_tokenizer_json(format))), format_(format) {
  write_file(folder() / "prompt_strings.json",
             R"({"effort_a": "HARD ", "effort_b": "HARDER ", "tools_head_v4": "TOOLS ｜DSML｜ ",
                 "effort_v41": "EFFORT {N}.", "tools_head_v41": "TOOLS41 ",
                 "tools_tail": " END", "response_format_head": "SCHEMA "})");
}

std::string ToyModel::show(const Tokens& tokens) const {
  std::string text;
  for (const int32_t token : tokens) {
    text +=
        token >= kToyBos ? kToyControlTokens[token - kToyBos].second : tokenizer.bytes_of(token);
  }
  return text;
}

Prompt ToyModel::prompt_for(std::string_view request) const {
  const JsonDocument document(request, "the request");
  return format().render_prompt(read_chat_request(document.root(), format_));
}

}  // namespace lockstep::testing
