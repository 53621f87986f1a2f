// An input is a GGUF file. One that starts with a plus is a header, and gets zeros as its data.

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_names.h"
#include "checkpoint/safetensors/layout.h"
#include "fuzz/target.h"

namespace lockstep::fuzz {
namespace {

constexpr uint64_t kGgufDataBytes = 8 << 20;

class GgufHeader {
 public:
  explicit GgufHeader(const std::string& architecture) : prefix_(architecture + ".") {
    text("general.architecture", architecture);
  }

  void text(std::string_view key, std::string_view value) { add(key, 8, string_of(value)); }
  void number(std::string_view key, int32_t value) { add(own(key), 5, bytes_of(value)); }
  void list(std::string_view key, const std::vector<int32_t>& values) {
    std::string items = bytes_of(uint32_t{5}) + bytes_of(uint64_t{values.size()});
    for (const int32_t value : values) items += bytes_of(value);
    add(own(key), 9, items);
  }
  void texts(std::string_view key, const std::vector<std::string>& values) {
    std::string items = bytes_of(uint32_t{8}) + bytes_of(uint64_t{values.size()});
    for (const std::string& value : values) items += string_of(value);
    add(key, 9, items);
  }

  // Each has room for floats, whatever its type.
  void tensor(std::string_view name, const std::vector<int64_t>& sizes, uint32_t type) {
    tensors_ += string_of(name) + bytes_of(static_cast<uint32_t>(sizes.size()));
    uint64_t bytes = sizeof(float);
    for (const int64_t size : sizes) {
      tensors_ += bytes_of(size);
      bytes *= size;
    }
    tensors_ += bytes_of(type) + bytes_of(offset_);
    offset_ += (bytes + 31) / 32 * 32;
    ++tensor_count_;
  }

  std::string bytes() const {
    return "+GGUF" + bytes_of(uint32_t{3}) + bytes_of(tensor_count_) + bytes_of(key_count_) +
           keys_ + tensors_;
  }

 private:
  template <typename T>
  static std::string bytes_of(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  static std::string string_of(std::string_view value) {
    return bytes_of(uint64_t{value.size()}).append(value);
  }
  std::string own(std::string_view key) const {
    return std::string(key.starts_with("tokenizer.") ? "" : prefix_).append(key);
  }
  void add(std::string_view key, uint32_t type, const std::string& value) {
    keys_ += string_of(key) + bytes_of(type) + value;
    ++key_count_;
  }

  std::string prefix_;
  std::string keys_;
  std::string tensors_;
  uint64_t key_count_ = 0;
  uint64_t tensor_count_ = 0;
  uint64_t offset_ = 0;
};

Config smallest_config(Architecture architecture) {
  Config config;
  config.architecture = architecture;
  config.vocab_size = 3;
  config.hidden_size = config.q_rank = config.output_rank = config.expert_width = 32;
  config.head_dim = 128;
  config.layers = config.heads = config.output_groups = config.experts_per_token = 1;
  config.experts = 2;
  config.compress_ratios = {0};
  if (architecture == Architecture::kV4) {
    config.hash_layers = 1;
  } else {
    config.engram = {
        .layers = {0}, .table_rows = {5 + 7}, .max_ngram_size = 3, .heads = 1, .head_dim = 32};
  }
  return config;
}

// The trunk's if `config` has no drafter.
void add_gguf_tensors(const Config& config, GgufHeader& header) {
  const bool drafts = config.drafter != DrafterKind::kNone;
  for (int shard = drafts ? config.layers + 2 : 0; shard < shard_count(config); ++shard) {
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      if (spec.expert > 0 || spec.name.ends_with("k_weight")) continue;
      std::vector<int64_t> sizes(spec.shape.rbegin(), spec.shape.rend());
      if (spec.expert == 0) sizes.push_back(config.experts);
      const uint32_t type = spec.kind == TensorKind::kRoutes ? 26 : spec.expert == 0 ? 39 : 0;
      header.tensor(gguf_name(spec.name, 0), sizes, type);
    }
  }
}

std::string gguf_model_seed(Architecture architecture) {
  GgufHeader header(architecture == Architecture::kV4 ? "deepseek4" : "deepseek41");
  for (const char* key :
       {"block_count", "attention.layer_norm_rms_epsilon", "attention.output_group_count",
        "attention.sliding_window", "attention.indexer.head_count", "attention.indexer.top_k",
        "expert_used_count", "expert_weights_scale", "swiglu_clamp_exp"}) {
    header.number(key, 1);
  }
  for (const char* key : {"context_length", "attention.output_lora_rank", "rope.freq_base",
                          "attention.compress_rope_freq_base", "rope.scaling.factor",
                          "rope.scaling.original_context_length"}) {
    header.number(key, 32);
  }
  header.list("attention.compress_ratios", {0, 0});
  header.texts("tokenizer.ggml.tokens", {"a", "aa", "<｜▁pad▁｜>"});
  header.list("tokenizer.ggml.token_type", {1, 1, 3});
  header.texts("tokenizer.ggml.merges", {"a a"});
  header.text("tokenizer.chat_template", "{% set a = 'b' %}");
  if (architecture == Architecture::kV41) {
    header.list("attention.kv_source_layers", {});
    header.list("attention.indexer.source_layers", {});
    header.number("attention.indexer.candidate_source_layer", -1);
    header.list("ple.layer_multipliers", {1, 3, 5});
    header.list("ple.head_offsets", {0, 5});
    header.list("engram.token_map", {0, 1, 1});
  }
  add_gguf_tensors(smallest_config(architecture), header);
  return header.bytes();
}

std::string gguf_drafter_seed() {
  GgufHeader header("dflash");
  for (const char* key : {"block_count", "block_size", "tokenizer.ggml.mask_token_id"})
    header.number(key, 1);
  header.number("expert_count", 2);
  header.list("target_layers", {1});
  Config config = smallest_config(Architecture::kV4);
  config.drafter = DrafterKind::kDspark;
  config.drafter_blocks = 1;
  config.dspark = {.markov_rank = 32, .target_layers = {0}, .experts = 2};
  add_gguf_tensors(config, header);
  return header.bytes();
}

std::filesystem::path gguf_scratch_file(const char* name, std::string_view input) {
  const bool gets_data = input.starts_with('+');
  std::filesystem::path path = scratch_file(name, input.substr(gets_data ? 1 : 0));
  if (gets_data) std::filesystem::resize_file(path, kGgufDataBytes);
  return path;
}

void require_in_file(const StoredMatrix& stored) {
  const FileRange range = stored.whole();
  REQUIRE(range.offset <= range.file->size() && range.bytes <= range.file->size() - range.offset);
}

// Whatever the model will ask for is there, has the config's shape and lies within its file.
void check_gguf_views(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  for (int shard = 0; shard < shard_count(config); ++shard) {
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      if (spec.kind == TensorKind::kRoutes || spec.name.ends_with("k_weight")) continue;
      if (spec.expert >= 0) {
        const StoredExpert expert =
            checkpoint.expert(spec.name.substr(0, spec.name.find("ffn.")), spec.expert);
        for (const StoredMatrix& part : {expert.gate, expert.up, expert.down})
          require_in_file(part);
        continue;
      }
      const StoredMatrix stored = checkpoint.matrix(spec.name);
      REQUIRE(stored.cols == spec.shape.back());
      REQUIRE(stored.rows == (spec.shape.size() > 1 ? spec.shape[0] : 1));
      require_in_file(stored);
    }
  }
  REQUIRE(!checkpoint.describe().empty());
  refused([&] { checkpoint.read_hash_routes(0); });
  refused([&] { checkpoint.engram_constants(); });
}

// Whether it opens, as a model or as a drafter.
bool opens_as_gguf(std::string_view input) {
  static const std::filesystem::path trunk =
      gguf_scratch_file("trunk/model.gguf", gguf_model_seed(Architecture::kV4));
  const std::filesystem::path path = gguf_scratch_file("input/model.gguf", input);
  refused([&] { REQUIRE(is_utf8(read_model_texts(path).tokenizer.contents)); });
  std::unique_ptr<const Checkpoint> checkpoint;
  if (refused([&] { checkpoint = open_checkpoint(path); }) &&
      refused([&] { checkpoint = open_checkpoint(trunk, path); })) {
    return false;
  }
  check_gguf_views(*checkpoint);
  return true;
}

}  // namespace

Target gguf_target() {
  std::vector<std::string> seeds = {gguf_model_seed(Architecture::kV4),
                                    gguf_model_seed(Architecture::kV41), gguf_drafter_seed()};
  for (const std::string& seed : seeds) REQUIRE(opens_as_gguf(seed));
  seeds.push_back(seeds.front().substr(1));
  return {[](std::string_view input) { opens_as_gguf(input); },
          seeds,
          {"general.alignment", "split.count", "split.no", "nextn_predict_layers",
           ".nextn.eh_proj.weight"},
          /*has_json=*/false};
}

}  // namespace lockstep::fuzz
