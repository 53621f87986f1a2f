#include "checkpoint/safetensors/foreign.h"

#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

// Completes "tensor X is", or is empty.
std::string_view foreign_quantization(std::string_view name) {
  if (name.ends_with("weight_scale_2") || name.ends_with(".weight_global_scale"))
    return "part of an NVFP4 copy";
  if (name.ends_with(".qweight")) return "part of an AWQ or GPTQ copy";
  if (name.ends_with(".biases") || name.find(".switch_mlp.") != std::string_view::npos)
    return "part of an MLX copy";
  return {};
}

bool has_transformers_name(std::string_view name) {
  return name.starts_with("model.") || name.starts_with("lm_head.") ||
         name.starts_with("embed_tokens.") || name.starts_with("layers.0.self_attn.");
}

std::string official_name(std::string name) {
  if (name.starts_with("model.")) name.erase(0, name.find('.') + 1);
  for (const auto& [saved, official] :
       {std::pair<std::string_view, std::string_view>{"embed_tokens.", "embed."},
        {"hc_head.hc_", "hc_head_"},
        {".attn.norm.", ".attn.kv_norm."}}) {
    if (const size_t at = name.find(saved); at != std::string::npos)
      name.replace(at, saved.size(), official);
  }
  return name;
}

[[noreturn]] void refuse_foreign(const Tensor& tensor, std::string_view what,
                                 const Config& config) {
  fail("{}: tensor {} is {}, which is not supported. {}", tensor.file->path().string(), tensor.name,
       what, what_to_download(config));
}

}  // namespace

void restore_official_names(TensorMap& tensors) {
  if (!tensors.contains("model.layers.0.attn.wq_a.weight")) return;
  TensorMap renamed;
  for (auto& [name, tensor] : tensors) {
    const std::string official = official_name(name);
    if (renamed.contains(official)) {
      fail("{}: tensor {} is there under two names. Save the model again into an empty folder.",
           tensor.file->path().string(), official);
    }
    tensor.name = official;
    renamed.emplace(official, std::move(tensor));
  }
  tensors = std::move(renamed);
}

// Quantized copies often have transformers' names too, so they come first.
void refuse_foreign_tensors(const TensorMap& tensors, const Config& config) {
  for (const auto& [name, tensor] : tensors) {
    const std::string_view kind = foreign_quantization(name);
    if (!kind.empty()) refuse_foreign(tensor, kind, config);
  }
  for (const auto& [name, tensor] : tensors) {
    if (has_transformers_name(name))
      refuse_foreign(tensor, "in transformers' naming (as save_original_format=False leaves it)",
                     config);
  }
}

}  // namespace lockstep
