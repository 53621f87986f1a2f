#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/engram_config.h"

namespace lockstep {

inline constexpr int kStreams = 4;      // hc_mult
inline constexpr int kRotaryDims = 64;  // qk_rope_head_dim
inline constexpr int kIndexDims = 128;  // index_head_dim
inline constexpr int kShortRatio = 4;   // layers with an indexer
inline constexpr int kLongRatio = 128;  // layers that see every compressed entry

class Settings;

inline constexpr int kMaxDrafterBlocks = 16;
inline constexpr int kMaxDraftTokens = 64;

enum class Architecture { kV4, kV41 };

enum class DrafterKind { kNone, kMtp, kDspark };

struct YarnConfig {
  double factor = 1;  // 1 turns YaRN off
  int original_max_positions = 0;
  double beta_fast = 32;
  double beta_slow = 1;

  bool operator==(const YarnConfig&) const = default;
};

struct DsparkConfig {
  int block_size = 0;
  int noise_token = 0;
  int markov_rank = 0;
  std::vector<int> target_layers;  // ascending
  int experts = 0;                 // of a stage; V4's are the trunk's
  int experts_per_token = 0;

  bool operator==(const DsparkConfig&) const = default;
};

// Which of a V4.1 model's layers make entries and choose among them. The others use the nearest
// below. All lists are ascending.
struct SharingConfig {
  std::vector<int> source_layers;   // kv_source_layer_ids
  std::vector<int> indexer_layers;  // index_source_layer_ids, which include the sources
  int candidate_layer = -1;         // candidate_source_layer_id; negative for none
  int candidate_blocks = 0;         // candidate_topk_blocks
  int candidate_block_size = 0;

  bool operator==(const SharingConfig&) const = default;
};

// The shapes and constants of a DeepSeek V4 or V4.1 model. Every width is a multiple of 32, and
// head_dim is a multiple of 64 above kRotaryDims; counts of heads, groups, experts and tokens are
// free.
struct Config {
  Architecture architecture = Architecture::kV4;
  int vocab_size = 0;
  int hidden_size = 0;
  int layers = 0;
  int max_positions = 0;
  int bos_token = 0;
  int eos_token = 1;
  float norm_eps = 1e-6F;

  float hc_eps = 1e-6F;
  int sinkhorn_iterations = 20;

  int heads = 0;
  int head_dim = 0;
  int q_rank = 0;
  int output_groups = 0;
  int output_rank = 0;
  int window = 0;
  std::vector<int> compress_ratios;  // one per trunk layer: 0, and 4 or 128 in V4, 1 or 2 in V4.1
  int index_heads = 0;
  int index_topk = 0;
  double rope_theta = 0;
  double compress_rope_theta = 0;
  YarnConfig yarn;
  SharingConfig sharing;
  EngramConfig engram;

  int experts = 0;
  int experts_per_token = 0;
  int expert_width = 0;  // moe_intermediate_size
  int hash_layers = 0;
  float routed_scale = 1;
  float swiglu_limit = 10;

  DrafterKind drafter = DrafterKind::kNone;
  int drafter_blocks = 0;  // mtp.0 and on: 1 for MTP, one per stage for DSpark
  DsparkConfig dspark;

  bool operator==(const Config&) const = default;
};

// Reads a config.json, and refuses by name whatever the engine cannot run.
Config read_config(const std::filesystem::path& path);
// The same for the text of one. `source` names it in errors.
Config parse_config(std::string_view text, std::string_view source);
Config read_config(const Settings& settings);

// A sentence with the command that gets the official release of a model's family.
std::string what_to_download(const Config& config);

}  // namespace lockstep
