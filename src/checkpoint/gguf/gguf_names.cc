#include "checkpoint/gguf/gguf_names.h"

#include <charconv>
#include <span>

#include "base/error.h"

namespace lockstep {
namespace {

// Both are without ".weight".
struct NamePair {
  std::string_view official;
  std::string_view gguf;
};

// Those that are not under "blk.N." in a GGUF file, wherever the official ones are.
constexpr NamePair kRootNames[] = {
    {"embed", "token_embd"},
    {"head", "output"},
    {"norm", "output_norm"},
    {"hc_head_fn", "output_hc_fn"},
    {"hc_head_base", "output_hc_base"},
    {"hc_head_scale", "output_hc_scale"},
    {"engram.embed", "per_layer_token_embd"},
    {"main_proj", "fc"},
    {"main_norm", "enc.output_norm"},
    {"markov_head.markov_w1", "markov_w1"},
    {"markov_head.markov_w2", "markov_w2"},
    {"markov_head.embed", "markov_w1"},
    {"markov_head.head", "markov_w2"},
    {"confidence_head.proj", "conf_proj"},
};

// The norms and hyper-connections of a block keep their names.
constexpr NamePair kBlockNames[] = {
    {"attn.wq_a", "attn_q_a"},
    {"attn.q_norm", "attn_q_a_norm"},
    {"attn.wq_b", "attn_q_b"},
    {"attn.wkv", "attn_kv"},
    {"attn.kv_norm", "attn_kv_a_norm"},
    {"attn.attn_sink", "attn_sinks"},
    {"attn.wo_a", "attn_output_a"},
    {"attn.wo_b", "attn_output_b"},
    {"attn.compressor.wkv", "attn_compressor_kv"},
    {"attn.compressor.wgate", "attn_compressor_gate"},
    {"attn.compressor.ape", "attn_compressor_ape"},
    {"attn.compressor.norm", "attn_compressor_norm"},
    {"attn.indexer.wq_b", "indexer.attn_q_b"},
    {"attn.indexer.weights_proj", "indexer.proj"},
    {"attn.indexer.wk", "indexer.attn_k"},
    {"attn.indexer.k_norm", "indexer.k_norm"},
    {"attn.indexer.compressor.wkv", "indexer_compressor_kv"},
    {"attn.indexer.compressor.wgate", "indexer_compressor_gate"},
    {"attn.indexer.compressor.ape", "indexer_compressor_ape"},
    {"attn.indexer.compressor.norm", "indexer_compressor_norm"},
    {"ffn.gate", "ffn_gate_inp"},
    {"ffn.gate.tid2eid", "ffn_gate_tid2eid"},
    {"ffn.shared_experts.w1", "ffn_gate_shexp"},
    {"ffn.shared_experts.w2", "ffn_down_shexp"},
    {"ffn.shared_experts.w3", "ffn_up_shexp"},
    {"ffn.experts.0.w1", "ffn_gate_exps"},
    {"ffn.experts.0.w2", "ffn_down_exps"},
    {"ffn.experts.0.w3", "ffn_up_exps"},
    {"engram.wkv", "engram_kv"},
    {"engram.q_weight", "engram_gate"},
    {"enorm", "nextn.enorm"},
    {"hnorm", "nextn.hnorm"},
    {"e_proj", "nextn.eh_proj"},
    {"h_proj", "nextn.eh_proj"},
};

constexpr NamePair kOtherEngramNames[] = {
    {"engram.embed", "engram_embd"},      {"engram.wkv", "engram_wkv"},
    {"engram.q_weight", "engram_q"},      {"engram.k_weight", "engram_k"},
    {"engram.q_weight", "engram_q_norm"}, {"engram.k_weight", "engram_k_norm"},
};

struct NameInBlock {
  std::string_view name;  // without ".weight"
  int block = 0;
};

NameInBlock split_name(std::string_view official) {
  constexpr std::string_view kWeight = ".weight";
  if (official.ends_with(kWeight)) official.remove_suffix(kWeight.size());
  if (!official.starts_with("layers.") && !official.starts_with("mtp.")) return {official};
  int block = 0;
  const char* const end = official.data() + official.size();
  const char* const dot = std::from_chars(&official[official.find('.') + 1], end, block).ptr;
  return {{dot + 1, end}, block};
}

// Empty if there is none.
std::string_view paired_with(std::span<const NamePair> pairs, std::string_view official) {
  for (const NamePair& pair : pairs) {
    if (pair.official == official) return pair.gguf;
  }
  return {};
}

}  // namespace

std::string gguf_name(std::string_view official, int first_block) {
  const NameInBlock own = split_name(official);
  const int block = first_block + own.block;
  if (own.name == "ffn.gate.bias") return fmt::format("blk.{}.exp_probs_b.bias", block);
  // Only an MTP block follows the trunk's, and its file's output_norm is a copy of theirs.
  if (own.name == "norm" && first_block > 0)
    return fmt::format("blk.{}.nextn.shared_head_norm.weight", block);
  if (const std::string_view name = paired_with(kRootNames, own.name); !name.empty())
    return fmt::format("{}.weight", name);
  const std::string_view name = paired_with(kBlockNames, own.name);
  return fmt::format("blk.{}.{}.weight", block, name.empty() ? own.name : name);
}

std::vector<std::string> other_gguf_names(std::string_view official) {
  const NameInBlock own = split_name(official);
  if (!official.starts_with("mtp.")) {
    std::vector<std::string> names;
    for (const NamePair& pair : kOtherEngramNames) {
      if (pair.official == own.name)
        names.push_back(fmt::format("blk.{}.{}.weight", own.block, pair.gguf));
    }
    return names;
  }
  if (own.name == "ffn.gate.bias") return {fmt::format("mtp.{}.exp_probs_b.bias", own.block)};
  // What a block of the trunk has too is named as it is there. The rest keeps its official name.
  const std::string_view name = paired_with(kBlockNames, own.name);
  return {fmt::format("mtp.{}.{}.weight", own.block,
                      name.empty() || name.starts_with("nextn.") ? own.name : name)};
}

bool is_spare_gguf_tensor(std::string_view name, DrafterKind file_kind) {
  if (name.ends_with(".exp_probs_b_vl.bias")) return true;
  if (name == "output_norm.weight") return file_kind == DrafterKind::kMtp;
  return file_kind != DrafterKind::kNone &&
         (name == "token_embd.weight" || name == "output.weight");
}

}  // namespace lockstep
