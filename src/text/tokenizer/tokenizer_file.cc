#include "text/tokenizer/tokenizer_file.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "text/json_field.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxTokenId = (1 << 21) - 1;
constexpr size_t kMaxNameLength = 256;

[[noreturn]] void refuse_setting(const JsonField& field) {
  field.refuse(fmt::format("is {}, which is not supported; use the model's official tokenizer.json",
                           excerpt(field.python_json())));
}

void require(const JsonField& field, std::string_view value) {
  if (field.string() != value) refuse_setting(field);
}

void require_off(const JsonField& field, bool fallback = false) {
  if (field.boolean_or(fallback)) refuse_setting(field);
}

// The steps of a stage, whose sequences list theirs under `key`.
std::vector<JsonField> steps_of(const JsonField& stage, std::string_view key) {
  if (!stage.present()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<JsonField> steps;
  for (const JsonField& item : stage[key].items()) {
    for (JsonField& step : steps_of(item, key)) steps.push_back(std::move(step));
  }
  return steps;
}

// `truncation` and `padding` are not checked: they record how the last batch was shaped.
void check_settings(const JsonField& root) {
  const JsonField model = root["model"];
  require(model["type"], "BPE");
  require_off(model["byte_fallback"]);
  require_off(model["ignore_merges"]);
  const std::string dropout = model["dropout"].python_json();
  if (dropout != "null" && dropout != "0" && dropout != "0.0") refuse_setting(model["dropout"]);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix].present()) require(model[affix], "");
  }

  for (const JsonField& step : steps_of(root["normalizer"], "normalizers")) {
    refuse_setting(step["type"]);
  }
  for (const JsonField& step : steps_of(root["decoder"], "decoders")) {
    require(step["type"], "ByteLevel");
  }
  for (const JsonField& step : steps_of(root["post_processor"], "processors")) {
    if (step["type"].string() == "ByteLevel") continue;
    // Saving with transformers can add a template that adds nothing.
    require(step["type"], "TemplateProcessing");
    for (const JsonField& piece : step["single"].items()) {
      if (!piece["Sequence"].present()) refuse_setting(piece);
    }
  }
}

PreTokenizer read_pre_tokenizer(const JsonField& stage) {
  std::vector<JsonField> steps = steps_of(stage, "pretokenizers");
  if (steps.empty()) refuse_setting(stage);
  require(steps.back()["type"], "ByteLevel");
  require_off(steps.back()["add_prefix_space"]);
  require_off(steps.back()["use_regex"], true);
  steps.pop_back();

  PreTokenizer pre_tokenizer;
  for (const JsonField& step : steps) {
    require(step["type"], "Split");
    require(step["behavior"], "Isolated");
    require_off(step["invert"]);
    const JsonField regex = step["pattern"]["Regex"];
    if (!regex.is_string()) refuse_setting(step["pattern"]);
    try {
      pre_tokenizer.add_pattern(regex.string());
    } catch (const Error& error) {
      regex.refuse(fmt::format("is not a valid pattern: {}", error.what()));
    }
  }
  return pre_tokenizer;
}

// The file spells a printable byte as itself, and the others as the characters from U+0100 on.
class ByteAlphabet {
 public:
  ByteAlphabet() {
    char32_t next_spare = 0x100;
    bytes_.fill(-1);
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = printable ? byte : next_spare++;
      bytes_[code] = byte;
      append_character(code, spellings_[byte]);
    }
  }

  const std::string& spelling(int byte) const { return spellings_[byte]; }

  // A spelling with other characters stands for itself.
  std::string bytes(std::string_view spelling) const {
    std::string result;
    for (size_t at = 0; at < spelling.size();) {
      const Utf8Character character = first_character(spelling.substr(at));
      if (character.code >= bytes_.size() || bytes_[character.code] < 0) {
        return std::string(spelling);
      }
      result += static_cast<char>(bytes_[character.code]);
      at += character.length;
    }
    return result;
  }

 private:
  std::array<int, 512> bytes_;
  std::array<std::string, 256> spellings_;
};

using TokenIds = std::unordered_map<std::string_view, int32_t>;

int32_t define_token(const JsonField& id, std::string_view name, std::string bytes,
                     TokenizerFile& file) {
  const auto token = static_cast<size_t>(id.integer(0, kMaxTokenId));
  file.bytes.resize(std::max(file.bytes.size(), token + 1));
  if (!file.bytes[token].empty() && file.bytes[token] != bytes) {
    id.refuse(fmt::format("is {}, the id of another token; download the file again", token));
  }
  file.bytes[token] = std::move(bytes);
  file.names.resize(file.bytes.size());
  file.names[token] = name;
  return static_cast<int32_t>(token);
}

void read_added_tokens(const JsonField& list, TokenizerFile& file) {
  file.is_added.resize(file.bytes.size());
  for (const JsonField& added : list.items()) {
    for (const char* option : {"single_word", "lstrip", "rstrip"}) require_off(added[option]);
    const JsonField content = added["content"];
    const std::string& name = content.string();
    if (name.empty() || name.size() > kMaxNameLength) refuse_setting(content);
    const int32_t token = define_token(added["id"], name, name, file);
    file.is_added.resize(file.bytes.size());
    file.is_added[token] = true;
    file.added[added["normalized"].boolean_or(false) ? 1 : 0].add(name, token);
  }
}

std::pair<std::string_view, std::string_view> halves_of(const JsonField& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.string();
    const size_t space = text.find(' ');
    if (space != std::string_view::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<JsonField> pair = merge.items(); pair.size() == 2) {
    return {pair[0].string(), pair[1].string()};
  }
  merge.refuse(R"(must be two tokens, as "a b" or ["a", "b"])");
}

void read_merges(const JsonField& merges, const TokenIds& ids, TokenizerFile& file) {
  if (!merges.is_array()) merges.refuse("must be an array");
  for (const JsonField& merge : merges.items()) {
    const auto id_of = [&](std::string_view spelling) {
      const auto found = ids.find(spelling);
      if (found == ids.end()) {
        merge.refuse(fmt::format("needs \"{}\", which is not in `model.vocab`", excerpt(spelling)));
      }
      return found->second;
    };
    const auto [left, right] = halves_of(merge);
    const int32_t joined = id_of(std::string(left).append(right));
    // Plain text must never become an added token.
    if (!file.is_added[joined]) file.encoder.add_merge(id_of(left), id_of(right), joined);
  }
}

}  // namespace

TokenizerFile read_tokenizer_file(const TextFile& text) {
  const JsonDocument document(text.contents, text.source);
  const JsonField root = document.root();
  check_settings(root);

  TokenizerFile file;
  file.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"]);

  const ByteAlphabet alphabet;
  const JsonField vocabulary = root["model"]["vocab"];
  const auto entries = vocabulary.members();
  TokenIds ids(2 * entries.size());
  for (const auto& [spelling, id] : entries) {
    ids[spelling] = define_token(id, spelling, alphabet.bytes(spelling), file);
  }
  read_added_tokens(root["added_tokens"], file);

  for (int byte = 0; byte < 256; ++byte) {
    const auto found = ids.find(alphabet.spelling(byte));
    if (found == ids.end() || file.is_added[found->second]) {
      vocabulary.refuse(fmt::format("has no plain token for byte {}; all 256 are needed", byte));
    }
    file.encoder.set_byte_token(byte, found->second);
  }
  read_merges(root["model"]["merges"], ids, file);
  return file;
}

}  // namespace lockstep
