#include "checkpoint/safetensors/safetensors_checkpoint.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/sizes.h"
#include "checkpoint/download.h"
#include "checkpoint/origins.h"
#include "checkpoint/safetensors/foreign.h"
#include "checkpoint/safetensors/layout.h"
#include "checkpoint/safetensors/shards.h"

namespace lockstep {
namespace {

constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kMatchingConfig =
    "Use the config.json that came with these weights, and the shards of one release only.";

std::string located(const Tensor& tensor) {
  return fmt::format("{}: tensor {}", tensor.file->path().string(), tensor.name);
}

// The first tensor whose name starts with `prefix`, or null.
const Tensor* first_under(const TensorMap& tensors, std::string_view prefix) {
  const auto found = tensors.lower_bound(prefix);
  return found != tensors.end() && found->first.starts_with(prefix) ? &found->second : nullptr;
}

bool is_for_images(std::string_view name) {
  return name.starts_with("vision.") || name.starts_with("aligner.") || name.starts_with("image") ||
         name.ends_with(".gate.bias_vl");
}

// Copies are often stripped of the drafter, and a config saved by transformers no longer tells how
// many stages V4's DSpark has. So the files decide both.
void settle_drafter(const TensorMap& tensors, Config& config) {
  if (first_under(tensors, "mtp.") == nullptr) {
    config.drafter = DrafterKind::kNone;
    config.drafter_blocks = 0;
    config.dspark = {};
  } else if (config.drafter == DrafterKind::kDspark && config.architecture == Architecture::kV4) {
    int stages = 1;
    while (stages < kMaxDrafterBlocks &&
           first_under(tensors, fmt::format("mtp.{}.", stages)) != nullptr) {
      ++stages;
    }
    config.drafter_blocks = stages;
  }
}

void check_type(const Tensor& tensor, std::initializer_list<DType> accepted) {
  if (std::ranges::find(accepted, tensor.type) != accepted.end()) return;
  std::string names;
  for (const DType type : accepted) {
    names += fmt::format("{}{}", names.empty() ? "" : " or ", type_name(type));
  }
  fail("{} has type {}, which is not supported: it must be {}. Use the official files.",
       located(tensor), tensor.declared_type, names);
}

void check_type(const Tensor& tensor, TensorKind kind) {
  switch (kind) {
    case TensorKind::kMatrix:
      return check_type(tensor, {DType::kE4m3, DType::kI8, DType::kBf16, DType::kF32});
    case TensorKind::kFloats:
      return check_type(tensor, {DType::kBf16, DType::kF32});
    case TensorKind::kRoutes:
      return check_type(tensor, {DType::kI64, DType::kI32});
    case TensorKind::kTable:
      return check_type(tensor, {DType::kE4m3});
  }
}

void check_weight(const Tensor& weight, const TensorSpec& spec) {
  check_type(weight, spec.kind);
  const std::vector<int64_t> expected = stored_shape(spec.shape, weight.type);
  if (weight.shape != expected) {
    fail("{} has shape {}, but config.json implies {}. {}", located(weight),
         format_shape(weight.shape), format_shape(expected), kMatchingConfig);
  }
}

void check_scale(const Tensor& scale, const TensorSpec& spec, ScaleTile tile) {
  if (tile.rows == 1) {
    check_type(scale, {DType::kE8m0});
  } else {
    check_type(scale, {DType::kE8m0, DType::kF32});
  }
  const std::vector<int64_t> expected = scale_shape(spec.shape, tile);
  if (scale.shape != expected) {
    const auto [rows, cols] = tile;
    fail("{} has shape {}, but only one scale per {} is supported, so {}. Use the official files.",
         located(scale), format_shape(scale.shape),
         rows == 1 ? fmt::format("{} columns", cols) : fmt::format("{} x {} tile", rows, cols),
         format_shape(expected));
  }
}

[[noreturn]] void refuse_unexpected(const Tensor& tensor, const Config& config) {
  if (tensor.name.ends_with(".scale")) {
    fail("{} scales no FP8 or FP4 matrix of this model. {}", located(tensor), kMatchingConfig);
  }
  const bool v4 = config.architecture == Architecture::kV4;
  fail(
      "{} has no place in the model that config.json describes (layers: {}, {}experts: {}, drafter "
      "blocks: {}, and its {}). {}",
      located(tensor), config.layers,
      v4 ? fmt::format("hash layers: {}, ", config.hash_layers) : "", config.experts,
      config.drafter_blocks, v4 ? "compress_ratios" : "lists of layer ids", kMatchingConfig);
}

void check_against_layout(const SafetensorsCheckpoint& checkpoint) {
  const Config& config = checkpoint.config();
  std::unordered_set<const Tensor*> expected(checkpoint.tensors().size());
  for (int shard = 0; shard < shard_count(config); ++shard) {
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      const Tensor& weight = checkpoint.tensor(spec.name);
      check_weight(weight, spec);
      expected.insert(&weight);
      if (!has_scale(weight.type)) continue;
      const Tensor& scale = checkpoint.tensor(scale_name(spec.name));
      check_scale(scale, spec, scale_tile(config.architecture, spec.name, weight.type));
      expected.insert(&scale);
    }
  }
  for (const auto& entry : checkpoint.tensors()) {
    if (!expected.contains(&entry.second)) refuse_unexpected(entry.second, config);
  }
}

// A V4 folder that an earlier version ran must still run.
void check_origins(const Checkpoint& checkpoint) {
  const std::optional<std::string> fault = find_mixed_origins(checkpoint.files());
  if (!fault) return;
  if (checkpoint.config().architecture != Architecture::kV4) fail("{}", *fault);
  log_warning("{}", *fault);
}

WeightFormat stored_format(const Tensor& tensor) {
  switch (tensor.type) {
    case DType::kE4m3:
      return WeightFormat::kFp8;
    case DType::kI8:
      return WeightFormat::kFp4;
    case DType::kBf16:
      return WeightFormat::kBf16;
    case DType::kF32:
      return WeightFormat::kF32;
    case DType::kE8m0:
    case DType::kI32:
    case DType::kI64:
    case DType::kOther:
      break;
  }
  fail("{} has type {}, which holds no weights.", located(tensor), tensor.declared_type);
}

StoredRows rows_of(const Tensor& tensor, int64_t rows) {
  const uint64_t row_bytes = tensor.bytes / rows;
  return {tensor.name, tensor.file.get(), tensor.offset, row_bytes, row_bytes};
}

}  // namespace

SafetensorsCheckpoint::SafetensorsCheckpoint(const std::filesystem::path& folder)
    : folder_(folder), config_(read_config(folder / "config.json")), tensors_(read_shards(folder)) {
  restore_official_names(tensors_);
  refuse_foreign_tensors(tensors_, config_);
  std::erase_if(tensors_, [](const auto& entry) { return is_for_images(entry.first); });
  settle_drafter(tensors_, config_);
  check_against_layout(*this);
  check_origins(*this);
}

SafetensorsCheckpoint::SafetensorsCheckpoint(std::filesystem::path folder, Config config,
                                             TensorMap tensors)
    : folder_(std::move(folder)), config_(std::move(config)), tensors_(std::move(tensors)) {}

const Tensor& SafetensorsCheckpoint::tensor(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    fail("{}: no shard holds tensor {}, which config.json implies. {}", folder_.string(), name,
         kMatchingConfig);
  }
  return found->second;
}

StoredMatrix SafetensorsCheckpoint::matrix(std::string_view name) const {
  const Tensor& weight =
      tensors_.contains(name) ? tensor(name) : tensor(std::string(name) + ".weight");
  if (weight.shape.size() != 2) fail("{} is not a matrix.", located(weight));
  StoredMatrix stored = {
      .values = rows_of(weight, weight.shape[0]),
      .format = stored_format(weight),
      .rows = static_cast<int>(weight.shape[0]),
      .cols = static_cast<int>(weight.shape[1]) * (weight.type == DType::kI8 ? 2 : 1)};
  if (has_scale(weight.type)) {
    const Tensor& scale = tensor(scale_name(weight.name));
    stored.scales = {rows_of(scale, scale.shape[0]),
                     scale.type == DType::kF32 ? ScaleFormat::kF32 : ScaleFormat::kE8m0,
                     scale_tile(config_.architecture, weight.name, weight.type)};
  }
  return stored;
}

StoredFloats SafetensorsCheckpoint::floats(std::string_view name) const {
  const Tensor& found = tensor(name);
  check_type(found, TensorKind::kFloats);
  return {rows_of(found, 1), stored_format(found),
          static_cast<int>(found.bytes / tensor_bytes(found.type, {}))};
}

int SafetensorsCheckpoint::expert_count(std::string_view layer) const {
  return matrix(fmt::format("{}ffn.gate", layer)).rows;
}

StoredExpert SafetensorsCheckpoint::expert(std::string_view layer, int id) const {
  const auto part = [&](std::string_view name) {
    return matrix(fmt::format("{}ffn.experts.{}.{}.weight", layer, id, name));
  };
  return {part("w1"), part("w3"), part("w2")};
}

std::vector<int32_t> SafetensorsCheckpoint::read_hash_routes(int layer) const {
  const Tensor& table = tensor(fmt::format("layers.{}.ffn.gate.tid2eid", layer));
  const std::vector<int64_t> ids = table.read_integers();
  const auto bad =
      std::ranges::find_if(ids, [&](int64_t id) { return id < 0 || id >= config_.experts; });
  if (bad != ids.end()) {
    fail(
        "{} sends token {} to expert {}, but the experts are 0 to {}. Download the file again; a "
        "pruned copy must renumber this table.",
        located(table), (bad - ids.begin()) / config_.experts_per_token, *bad, config_.experts - 1);
  }
  return {ids.begin(), ids.end()};
}

// In the order of their first tensors' names.
std::vector<const File*> SafetensorsCheckpoint::files() const {
  std::vector<const File*> shards;
  std::unordered_set<const File*> seen;
  for (const auto& entry : tensors_) {
    const File* shard = entry.second.file.get();
    if (seen.insert(shard).second) shards.push_back(shard);
  }
  return shards;
}

std::string SafetensorsCheckpoint::describe() const {
  uint64_t bytes = 0;
  for (const auto& entry : tensors_) bytes += entry.second.bytes;
  return fmt::format("{}: {} tensors in {} shards, {}; all agree with config.json",
                     folder_.string(), tensors_.size(), files().size(), format_size(bytes));
}

bool SafetensorsCheckpoint::has_tokenizer() const { return is_listed(folder_ / kTokenizerFile); }

ModelTexts SafetensorsCheckpoint::read_texts() const { return read_folder_texts(folder_); }

ModelTexts read_folder_texts(const std::filesystem::path& folder) {
  const std::filesystem::path tokenizer = folder / kTokenizerFile;
  return {{tokenizer.string(), read_download(tokenizer)}, texts_in(folder)};
}

}  // namespace lockstep
