#include "checkpoint/gguf/gguf_texts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/error.h"
#include "checkpoint/download.h"
#include "checkpoint/gguf/gguf_config.h"
#include "checkpoint/gguf/gguf_search.h"
#include "checkpoint/gguf/gguf_set.h"
#include "checkpoint/pre_tokenizer_json.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr int kOrdinaryToken = 1;
constexpr int kAddedToken = 4;
constexpr int kPaddingToken = 5;  // fills the vocabulary up to the embedding's rows

// If it is nowhere, its source is where it should be put.
TextFile text_beside(const fs::path& file, std::string_view name) {
  const std::vector<fs::path> folders = folders_beside(file);
  for (const fs::path& folder : folders) {
    if (is_listed(folder / name)) return read_text_file(folder / name);
  }
  return {(folders.front() / name).string(), "", false};
}

// The file names the patterns that split a text, and does not hold them.
void check_tokenizer_kind(const Settings& settings) {
  settings.allow_only("tokenizer.ggml.model", R"("gpt2")");
  const std::string_view key = "tokenizer.ggml.pre";
  if (settings.has(key) && settings.text(key) != "joyai-llm" && settings.text(key) != "deepseek-v3")
    settings.unsupported(key, R"(only "joyai-llm" and "deepseek-v3")");
}

// ds4 calls every token ordinary that is not special, such as <think>. Those that really are
// ordinary are a byte, which the alphabet spells in one or two, or the result of a merge.
void mark_added_tokens(const std::vector<std::string>& tokens, std::vector<std::string> merges,
                       std::vector<int>& types) {
  for (std::string& merge : merges) std::erase(merge, ' ');
  const std::unordered_set<std::string_view> merged(merges.begin(), merges.end());
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (types[id] == kOrdinaryToken && tokens[id].size() > 2 && !merged.contains(tokens[id]))
      types[id] = kAddedToken;
  }
}

std::string tokenizer_json_of(const GgufFile& gguf) try {
  const Settings settings = gguf.settings();
  check_tokenizer_kind(settings);
  const std::vector<std::string> tokens = settings.texts(kTokensKey);
  std::vector<int> types = settings.integers("tokenizer.ggml.token_type", 1, kPaddingToken);
  if (types.size() != tokens.size())
    settings.invalid("tokenizer.ggml.token_type", fmt::format("as long as {}", kTokensKey));
  const std::vector<std::string> merges = settings.texts("tokenizer.ggml.merges");
  if (settings.has(kDs4ConfigKey)) mark_added_tokens(tokens, merges, types);
  Json vocabulary = Json::object();
  Json added = Json::array();
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (types[id] == kPaddingToken) continue;
    const bool ordinary = types[id] == kOrdinaryToken;
    if (!ordinary) added.push_back({{"id", id}, {"content", tokens[id]}});
    // A merge may lead to an added token's name, if that is spelled alike in the byte alphabet.
    if (ordinary || safe_excerpt(tokens[id]) == tokens[id]) vocabulary.emplace(tokens[id], id);
  }
  return fmt::format(R"({{"added_tokens": {}, "pre_tokenizer": {}, )"
                     R"("model": {{"type": "BPE", "vocab": {}, "merges": {}}}}})",
                     added.dump(), pre_tokenizer_json(), vocabulary.dump(), Json(merges).dump());
} catch (const Json::type_error&) {
  fail("{} has a token or a merge that is not UTF-8. {}", gguf.file->path().string(), kGgufFix);
}

TextFile tokenizer_of(const GgufFile& gguf) {
  const fs::path& path = gguf.file->path();
  if (gguf.settings().has(kTokensKey))
    return {"the tokenizer of " + path.string(), tokenizer_json_of(gguf)};
  const std::string beside = text_beside(path, "tokenizer.json").source;
  return {beside, read_download(beside)};
}

TextFile chat_template_of(const GgufFile& gguf) {
  const Settings settings = gguf.settings();
  const bool found = settings.has(kChatTemplateText);
  return {"the chat template of " + gguf.file->path().string(),
          found ? settings.text(kChatTemplateText) : "", found};
}

TextFile sampling_defaults_of(const GgufFile& gguf) {
  Json defaults = Json::object();
  for (const auto& [official, own] : {std::pair{"temperature", "temp"},
                                      {"top_p", "top_p"},
                                      {"top_k", "top_k"},
                                      {"min_p", "min_p"},
                                      {"repetition_penalty", "penalty_repeat"}}) {
    const Json value = gguf.keys->value(fmt::format("general.sampling.{}", own), Json());
    if (value.is_number()) defaults[official] = value;
  }
  return {"general.sampling in " + gguf.file->path().string(), defaults.dump(), !defaults.empty()};
}

bool names_final_release(std::string_view name) {
  return mentions(name, "0731") || mentions(name, "0813");
}

// The strongest sign comes first. The template is a weak one: the converter writes the previews'
// unless it finds "0731" in a folder's name.
ChatGuess guess_chat_format(const GgufFile& gguf) {
  if (gguf_architecture(gguf) == Architecture::kV41) return {ChatVersion::kV41, "its architecture"};
  const fs::path& path = gguf.file->path();
  std::string names = gguf_set_name(path);
  for (const char* key :
       {"general.name", "general.version", "general.finetune", "general.base_model.0.name"}) {
    const Json value = gguf.keys->value(key, Json());
    if (value.is_string()) names.append(" ").append(value.get<std::string>());
  }
  if (names_final_release(names)) return {ChatVersion::kV4Final, "its name"};
  const int drafter_blocks = listed_drafter_blocks(gguf);
  if (drafter_blocks == 1) return {ChatVersion::kV4Preview, "the MTP block that it lists"};
  for (const fs::path& folder : folders_beside(path)) {
    const std::string repository = repository_of_snapshot(folder);
    if (names_final_release(repository.empty() ? folder.filename().string() : repository))
      return {ChatVersion::kV4Final, "its folder's name"};
  }
  if (drafter_blocks <= 0) return {ChatVersion::kV4Preview, "no sign of a later release"};
  // The previews were released again with DSpark, under that name.
  if (mentions(names, "dspark")) return {ChatVersion::kV4Preview, "its name"};
  return {ChatVersion::kV4Final, "the DSpark stages that it lists"};
}

}  // namespace

bool has_gguf_tokenizer(const GgufFile& gguf) {
  return gguf.settings().has(kTokensKey) || text_beside(gguf.file->path(), "tokenizer.json").found;
}

ModelTexts read_gguf_texts(const GgufFile& gguf) {
  const ChatGuess guess = guess_chat_format(gguf);
  const fs::path& path = gguf.file->path();
  const auto find = [path, own_template = chat_template_of(gguf),
                     sampling = sampling_defaults_of(gguf)](std::string_view name) {
    if (name == kChatTemplateText) return TextFile(own_template);
    if (name == "generation_config.json" && sampling.found) return TextFile(sampling);
    return text_beside(path, name);
  };
  return {tokenizer_of(gguf), find, guess};
}

}  // namespace lockstep
