#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_set>

#include "base/error.h"
#include "checkpoint/safetensors/layout.h"
#include "checkpoint/safetensors/shards.h"

namespace lockstep {
namespace {

constexpr std::string_view kMatchingConfig = "Use the config.json that came with these weights.";

std::string located(const Tensor& tensor) {
  return fmt::format("{}: tensor {}", tensor.file->path().string(), tensor.name);
}

// The first tensor whose name starts with `prefix`, or null.
const Tensor* first_under(const TensorMap& tensors, std::string_view prefix) {
  const auto found = tensors.lower_bound(prefix);
  return found != tensors.end() && found->first.starts_with(prefix) ? &found->second : nullptr;
}

void refuse_transformers_names(const TensorMap& tensors) {
  for (const std::string_view prefix :
       {"model.", "lm_head.", "embed_tokens.", "layers.0.self_attn."}) {
    if (const Tensor* tensor = first_under(tensors, prefix)) {
      fail(
          "{} is in transformers' naming, which is not supported. Use the official files, whose "
          "tensors have names such as layers.0.attn.wq_a.weight.",
          located(*tensor));
    }
  }
}

bool is_for_images(std::string_view name) {
  return name.starts_with("vision.") || name.starts_with("aligner.") || name.starts_with("image") ||
         name.ends_with(".gate.bias_vl");
}

// Copies are often stripped of the drafter, and a config saved by transformers no longer tells how
// many stages DSpark has. So the files decide both.
void settle_drafter(const TensorMap& tensors, Config& config) {
  if (first_under(tensors, "mtp.") == nullptr) {
    config.drafter = DrafterKind::kNone;
    config.drafter_blocks = 0;
    config.dspark = {};
  } else if (config.drafter == DrafterKind::kDspark) {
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

void check_scale(const Tensor& scale, const TensorSpec& spec, DType weight_type) {
  const bool fp4 = weight_type == DType::kI8;
  if (fp4) {
    check_type(scale, {DType::kE8m0});
  } else {
    check_type(scale, {DType::kE8m0, DType::kF32});
  }
  const std::vector<int64_t> expected = scale_shape(spec.shape, weight_type);
  if (scale.shape != expected) {
    fail("{} has shape {}, but only one scale per {} is supported, so {}. Use the official files.",
         located(scale), format_shape(scale.shape), fp4 ? "32 columns" : "128 x 128 tile",
         format_shape(expected));
  }
}

[[noreturn]] void refuse_unexpected(const Tensor& tensor, const Config& config) {
  if (tensor.name.ends_with(".scale")) {
    fail("{} scales no FP8 or FP4 matrix of this model. {}", located(tensor), kMatchingConfig);
  }
  fail(
      "{} has no place in the model that config.json describes (layers: {}, hash layers: {}, "
      "experts: {}, drafter blocks: {}, and its compress_ratios). {}",
      located(tensor), config.layers, config.hash_layers, config.experts, config.drafter_blocks,
      kMatchingConfig);
}

void check_against_layout(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  std::unordered_set<const Tensor*> expected(checkpoint.tensors().size());
  for (int shard = 0; shard < shard_count(config); ++shard) {
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      const Tensor& weight = checkpoint.tensor(spec.name);
      check_weight(weight, spec);
      expected.insert(&weight);
      if (!has_scale(weight.type)) continue;
      const Tensor& scale = checkpoint.tensor(scale_name(spec.name));
      check_scale(scale, spec, weight.type);
      expected.insert(&scale);
    }
  }
  for (const auto& entry : checkpoint.tensors()) {
    if (!expected.contains(&entry.second)) refuse_unexpected(entry.second, config);
  }
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder)
    : folder_(folder), config_(read_config(folder / "config.json")), tensors_(read_shards(folder)) {
  refuse_transformers_names(tensors_);
  std::erase_if(tensors_, [](const auto& entry) { return is_for_images(entry.first); });
  settle_drafter(tensors_, config_);
  check_against_layout(*this);
}

const Tensor& Checkpoint::tensor(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    fail("{}: no shard holds tensor {}, which config.json implies. {}", folder_.string(), name,
         kMatchingConfig);
  }
  return found->second;
}

StoredMatrix Checkpoint::matrix(std::string_view name) const {
  const Tensor& weight =
      tensors_.contains(name) ? tensor(name) : tensor(std::string(name) + ".weight");
  if (weight.shape.size() != 2) fail("{} is not a matrix.", located(weight));
  return {.weight = &weight,
          .scale = has_scale(weight.type) ? &tensor(scale_name(weight.name)) : nullptr,
          .rows = static_cast<int>(weight.shape[0]),
          .cols = static_cast<int>(weight.shape[1]) * (weight.type == DType::kI8 ? 2 : 1)};
}

std::vector<int32_t> Checkpoint::read_hash_routes(int layer) const {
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

}  // namespace lockstep
