#include "checkpoint/gguf/gguf_early_v41.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/gguf_names.h"
#include "checkpoint/gguf/gguf_search.h"
#include "formats/ggml/ggml_types.h"

namespace lockstep {
namespace {

constexpr uint64_t kMaxConstantBytes = 32 << 20;

struct Spelling {
  std::string_view early;
  std::string_view settled;
};

// Both follow "deepseek41.".
constexpr Spelling kEarlyKeys[] = {
    {"kv_source_layer_ids", "attention.kv_source_layers"},
    {"index_source_layer_ids", "attention.indexer.source_layers"},
    {"attention.candidate_source_layer_id", "attention.indexer.candidate_source_layer"},
    {"attention.candidate_topk_blocks", "attention.indexer.candidate_top_k_blocks"},
    {"attention.candidate_block_size", "attention.indexer.candidate_block_size"},
    {"engram.layer_ids", "ple.layers"},
    {"engram.max_ngram_size", "ple.ngram_size"},
    {"engram_max_ngram_size", "ple.ngram_size"},
    {"engram.head_count", "ple.heads_per_ngram"},
    {"engram_n_heads", "ple.heads_per_ngram"},
    {"engram_pad_token_id", "engram.pad_token_id"},
    {"engram.multipliers", "ple.layer_multipliers"},
    {"engram.primes", "ple.head_vocab_sizes"},
};

// A tensor, and the key that stands for it.
constexpr Spelling kConstantTensors[] = {
    {"engram_token_map.weight", "engram.token_map"},
    {"engram_multipliers.weight", "ple.layer_multipliers"},
    {"engram_primes.weight", "ple.head_vocab_sizes"},
    {"engram_offsets.weight", "engram.offsets"},
};

std::string v41_key(std::string_view name) { return fmt::format("deepseek41.{}", name); }

template <typename Integer>
Json read_integers(const GgufTensor& tensor) {
  std::vector<Integer> values(tensor.bytes / sizeof(Integer));
  tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(values)));
  return values;
}

Json read_constant(const GgufTensor& tensor) {
  const std::string_view type = tensor.type != nullptr ? tensor.type->name : "";
  if ((type != "I32" && type != "I64") || tensor.bytes > kMaxConstantBytes)
    fail("{} is not a short list of I32 or I64. {}", tensor.located(), kGgufFix);
  return type == "I32" ? read_integers<int32_t>(tensor) : read_integers<int64_t>(tensor);
}

void respell_keys(GgufSet& set) {
  const auto keys = std::make_shared<Json>(*set.keys);
  const auto add = [&](std::string_view name, const Json& value, std::string_view source) {
    if (*keys->emplace(v41_key(name), value).first == value) return;
    fail("{}: {} and {} disagree. {}", set.file->path().string(), v41_key(name), source, kGgufFix);
  };
  for (const auto& [early, settled] : kEarlyKeys) {
    if (const auto found = set.keys->find(v41_key(early)); found != set.keys->end())
      add(settled, *found, found.key());
  }
  for (const auto& [tensor, key] : kConstantTensors) {
    const auto found = set.tensors.find(tensor);
    if (found == set.tensors.end()) continue;
    add(key, read_constant(found->second), tensor);
    set.tensors.erase(found);
  }
  set.keys = keys;
}

bool has_tensor_ending(const GgufFile& gguf, std::string_view end) {
  return std::ranges::any_of(gguf.tensors,
                             [&](const auto& entry) { return entry.first.ends_with(end); });
}

bool lacks_tables(const GgufSet& set) {
  return (has_tensor_ending(set, ".engram_kv.weight") ||
          has_tensor_ending(set, ".engram_wkv.weight")) &&
         !has_tensor_ending(set, ".engram_embd.weight") && !set.tensors.contains(kJoinedTables);
}

// V4.1's releases have tables of the same sizes, so only this key can tell them apart.
bool has_same_source(const GgufFile& model, const GgufFile& tables) {
  const std::string key = v41_key("engram.source");
  return !model.keys->contains(key) || !tables.keys->contains(key) ||
         model.keys->at(key) == tables.keys->at(key);
}

void add_tables_beside(GgufSet& set) {
  const std::string path = set.file->path().string();
  std::vector<GgufFile> files;
  for (const std::filesystem::path& candidate : find_gguf_tables(set.file->path())) {
    GgufFile file = read_gguf(candidate);
    if (has_same_source(set, file)) files.push_back(std::move(file));
  }
  if (files.empty()) {
    fail(
        "{} has no Engram tables, and no file beside it has this release's. Download its "
        "repository's Engram file (of architecture deepseek41-engram) into that folder.",
        path);
  }
  if (files.size() > 1) {
    fail("{} has no Engram tables, and both {} and {} may be its own. Move one away.", path,
         files[0].file->path().string(), files[1].file->path().string());
  }
  check_gguf_data(files[0]);
  set.add_part(files[0]);
}

}  // namespace

GgufSet with_early_v41_parts(GgufSet set) {
  if (set.architecture() != "deepseek41") return set;
  set.settings().allow_only(v41_key("engram.encoding"), R"("e4m3_e8m0_32_row264")");
  if (lacks_tables(set)) add_tables_beside(set);
  respell_keys(set);
  return set;
}

}  // namespace lockstep
