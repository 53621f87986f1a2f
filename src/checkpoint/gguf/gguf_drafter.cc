#include "checkpoint/gguf/gguf_drafter.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "checkpoint/gguf/gguf_config.h"

namespace lockstep {
namespace {

// The tensors' shapes would tell most of these, but less plainly.
void require_same_shapes(const GgufSet& set, const Config& trunk) {
  const Settings settings = set.settings();
  for (const auto& [name, value] : {std::pair{"embedding_length", trunk.hidden_size},
                                    {"attention.head_count", trunk.heads},
                                    {"attention.key_length", trunk.head_dim},
                                    {"attention.sliding_window", trunk.window},
                                    {"expert_feed_forward_length", trunk.expert_width}}) {
    const std::string key = fmt::format("{}.{}", set.architecture(), name);
    const int own = settings.integer(key, 0, INT_MAX, value);
    if (own == value) continue;
    fail("{} is another model's drafter: its {} is {}, not {}. Choose this model's own.",
         set.file->path().string(), safe_excerpt(key), own, value);
  }
}

int read_markov_rank(const GgufSet& set, std::string_view name) {
  const auto markov = set.tensors.find(name);
  const uint64_t rank = markov != set.tensors.end() ? markov->second.sizes[0] : 0;
  if (rank == 0 || rank % kGroupCols != 0 || rank > UINT16_MAX) {
    fail("{} has no tensor {} whose width is a multiple of 32, so it is not DSpark. {}",
         set.file->path().string(), name, kGgufFix);
  }
  return static_cast<int>(rank);
}

// Its keys have the official values.
DsparkConfig read_ds4_dspark(const GgufSet& set, const Config& trunk, int stages) {
  const Settings settings = set.settings();
  DsparkConfig dspark;
  dspark.block_size = settings.integer("dspark.block_size", 1, kMaxDraftTokens);
  dspark.noise_token = settings.integer("dspark.noise_token_id", 0, trunk.vocab_size - 1);
  dspark.target_layers = settings.ascending("dspark.target_layer_ids", 0, trunk.layers - 1);
  if (dspark.target_layers.empty())
    settings.invalid("dspark.target_layer_ids", "one or more layers");
  dspark.experts = trunk.experts;
  dspark.experts_per_token = trunk.experts_per_token;
  dspark.markov_rank =
      read_markov_rank(set, fmt::format("mtp.{}.markov_head.markov_w1.weight", stages - 1));
  return dspark;
}

int count_ds4_stages(const GgufSet& set) {
  int stages = 1;
  while (stages < kMaxDrafterBlocks &&
         set.tensors.contains(fmt::format("mtp.{}.attn_norm.weight", stages))) {
    ++stages;
  }
  return stages;
}

DsparkConfig read_gguf_dspark(const GgufSet& set, const Config& trunk) {
  const Settings settings = set.settings();
  const bool v4 = trunk.architecture == Architecture::kV4;
  DsparkConfig dspark;
  dspark.block_size = settings.integer("dflash.block_size", 1, kMaxDraftTokens);
  dspark.noise_token = settings.integer("tokenizer.ggml.mask_token_id", 0, trunk.vocab_size - 1);
  // The file names layers whose inputs are read. V4's config names those whose outputs are.
  const int shift = v4 ? 1 : 0;
  dspark.target_layers =
      settings.ascending("dflash.target_layers", shift, trunk.layers - 1 + shift);
  if (dspark.target_layers.empty()) settings.invalid("dflash.target_layers", "one or more layers");
  for (int& layer : dspark.target_layers) layer -= shift;
  dspark.experts = settings.integer("dflash.expert_count", v4 ? trunk.experts : 1, trunk.experts);
  dspark.experts_per_token =
      v4 ? trunk.experts_per_token
         : settings.integer("dflash.expert_used_count", 1,
                            std::min(dspark.experts, trunk.experts_per_token));
  dspark.markov_rank = read_markov_rank(set, "markov_w1.weight");
  return dspark;
}

Config config_with_drafter(const GgufSet& set, Config config) {
  const std::string path = set.file->path().string();
  if (!is_gguf_drafter(set)) {
    fail("{} is not a drafter that Lockstep reads. Give a dspark-*.gguf or an mtp-*.gguf.", path);
  }
  require_same_shapes(set, config);
  const std::string architecture = set.architecture();
  if (architecture == kDs4DsparkArchitecture && config.architecture == Architecture::kV4) {
    config.drafter = DrafterKind::kDspark;
    config.drafter_blocks = count_ds4_stages(set);
    config.dspark = read_ds4_dspark(set, config, config.drafter_blocks);
    return config;
  }
  if (architecture == kDflashArchitecture) {
    config.drafter = DrafterKind::kDspark;
    config.drafter_blocks = set.settings().integer("dflash.block_count", 1, kMaxDrafterBlocks);
    config.dspark = read_gguf_dspark(set, config);
    return config;
  }
  if (config.architecture != Architecture::kV4)
    fail("{} is another model's drafter: it is for V4. Choose this model's own.", path);
  if (architecture != kDs4MtpArchitecture &&
      !set.tensors.contains(fmt::format("blk.{}.nextn.eh_proj.weight", config.layers))) {
    fail(
        "{} is another model's drafter: it is no MTP block after {} layers. Choose this model's "
        "own.",
        path, config.layers);
  }
  config.drafter = DrafterKind::kMtp;
  config.drafter_blocks = 1;
  config.dspark = {};
  return config;
}

class DraftedCheckpoint final : public Checkpoint {
 public:
  DraftedCheckpoint(std::unique_ptr<const Checkpoint> trunk,
                    std::unique_ptr<const GgufDrafter> drafter)
      : trunk_(std::move(trunk)), drafter_(std::move(drafter)) {}

  const std::filesystem::path& path() const override { return trunk_->path(); }
  const Config& config() const override { return drafter_->config; }

  StoredMatrix matrix(std::string_view name) const override {
    return drafts(name) ? drafter_->weights.matrix(name) : trunk_->matrix(name);
  }
  StoredMatrix table(std::string_view name) const override {
    return drafts(name) ? drafter_->weights.matrix(name) : trunk_->table(name);
  }
  StoredFloats floats(std::string_view name) const override {
    return drafts(name) ? drafter_->weights.floats(name) : trunk_->floats(name);
  }
  int expert_count(std::string_view layer) const override {
    return drafts(layer) ? matrix(fmt::format("{}ffn.gate", layer)).rows
                         : trunk_->expert_count(layer);
  }
  StoredExpert expert(std::string_view layer, int id) const override {
    return drafts(layer) ? drafter_->weights.expert(layer, id) : trunk_->expert(layer, id);
  }
  std::vector<int32_t> read_hash_routes(int layer) const override {
    return trunk_->read_hash_routes(layer);
  }
  EngramConstants engram_constants() const override { return trunk_->engram_constants(); }

  std::vector<const File*> files() const override {
    std::vector<const File*> all = trunk_->files();
    for (const File* file : drafter_->set.files()) all.push_back(file);
    return all;
  }
  size_t tensor_count() const override {
    return trunk_->tensor_count() + drafter_->set.tensors.size();
  }
  std::string describe() const override {
    return fmt::format("{}; the drafter is {}", trunk_->describe(), drafter_path());
  }
  std::vector<std::string> notes() const override { return {"Drafter: " + drafter_path()}; }

  bool has_tokenizer() const override { return trunk_->has_tokenizer(); }
  ModelTexts read_texts() const override { return trunk_->read_texts(); }

 private:
  static bool drafts(std::string_view name) { return name.starts_with("mtp."); }
  std::string drafter_path() const { return drafter_->set.file->path().string(); }

  std::unique_ptr<const Checkpoint> trunk_;
  std::unique_ptr<const GgufDrafter> drafter_;
};

}  // namespace

GgufDrafter::GgufDrafter(const std::filesystem::path& path, const Config& trunk)
    : set(open_gguf_set(path)),
      config(config_with_drafter(set, trunk)),
      weights(set, config, config.drafter == DrafterKind::kMtp ? config.layers : 0) {}

std::unique_ptr<const Checkpoint> with_drafter(std::unique_ptr<const Checkpoint> trunk,
                                               std::unique_ptr<const GgufDrafter> drafter) {
  return std::make_unique<DraftedCheckpoint>(std::move(trunk), std::move(drafter));
}

}  // namespace lockstep
