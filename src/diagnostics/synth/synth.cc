#include "diagnostics/synth/synth.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "checkpoint/safetensors/layout.h"
#include "checkpoint/safetensors/shards.h"
#include "diagnostics/synth/synth_config.h"
#include "diagnostics/synth/synth_folder.h"
#include "diagnostics/synth/synth_tokenizer.h"
#include "diagnostics/synth/synth_weights.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Covers a tensor's entries in the header and the index, and the disk block that it may share with
// a hole.
constexpr uint64_t kOverheadPerTensor = 4096;

struct Plan {
  std::vector<std::vector<Tensor>> shards;  // each in the order of its file
  std::vector<TensorSpec> written;          // all but the holes
  uint64_t written_bytes = 0;
  uint64_t overhead_bytes = 0;
};

Tensor describe(std::string name, DType type, std::vector<int64_t> shape) {
  Tensor tensor;
  tensor.name = std::move(name);
  tensor.type = type;
  tensor.bytes = tensor_bytes(type, shape);
  tensor.shape = std::move(shape);
  return tensor;
}

// The weight, then its scale if it has one.
std::vector<Tensor> stored_tensors(const TensorSpec& spec, Architecture architecture,
                                   bool fp8_experts) {
  const bool base_form = fp8_experts && spec.expert >= 0;
  const DType type = base_form ? DType::kE4m3 : spec.official_type;
  std::vector<Tensor> tensors;
  tensors.reserve(2);
  tensors.push_back(describe(spec.name, type, stored_shape(spec.shape, type)));
  if (has_scale(type)) {
    tensors.push_back(describe(scale_name(spec.name), base_form ? DType::kF32 : DType::kE8m0,
                               scale_shape(spec.shape, scale_tile(architecture, spec.name, type))));
  }
  return tensors;
}

void sort_officially(std::vector<Tensor>& tensors) {
  static constexpr std::array kOrder = {DType::kI64,  DType::kF32,  DType::kBf16,
                                        DType::kE8m0, DType::kE4m3, DType::kI8};
  std::ranges::sort(tensors, {}, [](const Tensor& tensor) {
    return std::pair(std::ranges::find(kOrder, tensor.type), std::string_view(tensor.name));
  });
}

bool is_hole(const TensorSpec& spec, const SynthOptions& options) {
  if (spec.kind == TensorKind::kTable) return !options.written_tables;
  return options.written_experts >= 0 && spec.expert >= options.written_experts;
}

Plan make_plan(const Config& config, const SynthOptions& options) {
  Plan plan;
  // A stub in the image encoder's place gives the other shards their official names.
  if (config.architecture == Architecture::kV41)
    plan.shards.push_back({describe("vision.norm.weight", DType::kBf16, {32})});
  for (int shard = 0; shard < shard_count(config); ++shard) {
    std::vector<Tensor>& tensors = plan.shards.emplace_back();
    std::vector<TensorSpec> specs = shard_layout(config, shard);
    // An official Engram shard is in the layout's order.
    const bool in_order = specs.front().kind == TensorKind::kTable;
    for (TensorSpec& spec : specs) {
      const bool hole = is_hole(spec, options);
      for (Tensor& tensor : stored_tensors(spec, config.architecture, options.fp8_experts)) {
        plan.written_bytes += hole ? 0 : tensor.bytes;
        plan.overhead_bytes += kOverheadPerTensor;
        tensors.push_back(std::move(tensor));
      }
      if (!hole) plan.written.push_back(std::move(spec));
    }
    if (!in_order) sort_officially(tensors);
  }
  return plan;
}

TensorMap create_shards(const Plan& plan, const fs::path& folder) {
  TensorMap tensors;
  for (size_t shard = 0; shard < plan.shards.size(); ++shard) {
    const std::string file =
        fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, plan.shards.size());
    for (const Tensor& tensor : create_safetensors(folder / file, plan.shards[shard])) {
      tensors.emplace(tensor.name, tensor);
    }
  }
  return tensors;
}

std::string index_json(const TensorMap& tensors) {
  uint64_t total = 0;
  std::vector<std::string> entries;
  for (const auto& [name, tensor] : tensors) {
    total += tensor.bytes;
    entries.push_back(
        fmt::format(R"(    "{}": "{}")", name, tensor.file->path().filename().string()));
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{\n{}\n  }}\n}}\n", total,
      fmt::join(entries, ",\n"));
}

void write_weights(const Plan& plan, const TensorMap& tensors, int experts,
                   const SynthOptions& options) {
  std::atomic<size_t> next = 0;
  std::mutex progress_mutex;
  uint64_t done = 0;
  const auto write_one = [&](const TensorSpec& spec) {
    const Tensor& weight = tensors.at(spec.name);
    const Tensor* scale = has_scale(weight.type) ? &tensors.at(scale_name(spec.name)) : nullptr;
    write_random_weights(spec, weight, scale, experts, options.seed);
    const std::lock_guard lock(progress_mutex);
    done += weight.bytes + (scale != nullptr ? scale->bytes : 0);
    if (options.progress) options.progress(done, plan.written_bytes);
  };
  const auto work = [&] {
    try {
      for (size_t i = next++; i < plan.written.size(); i = next++) write_one(plan.written[i]);
    } catch (...) {
      next = plan.written.size();  // stops the other threads
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < options.threads; ++thread) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace

void write_synthetic(const Config& config, const fs::path& folder, const SynthOptions& options) {
  // Following the text that will be loaded checks the config, and keeps the two in agreement.
  const std::string config_json = synthetic_config_json(with_synthetic_engram(config), options);
  const Config checked = parse_config(config_json, kSynthConfigName);
  const std::string tokenizer_json = synthetic_tokenizer_json(checked);
  const Plan plan = make_plan(checked, options);

  begin_synthetic_folder(folder, plan.written_bytes + plan.overhead_bytes + tokenizer_json.size(),
                         config_json);
  write_file(folder / "generation_config.json", synthetic_generation_config_json(checked));
  write_file(folder / "tokenizer.json", tokenizer_json);
  write_file(folder / "tokenizer_config.json", synthetic_tokenizer_config_json(checked));
  const TensorMap tensors = create_shards(plan, folder);
  write_file(folder / kIndexFile, index_json(tensors));
  write_weights(plan, tensors, checked.experts, options);
  finish_synthetic_folder(folder);
}

}  // namespace lockstep
