#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/safetensors/safetensors_checkpoint.h"
#include "checkpoint/safetensors/shards.h"
#include "diagnostics/synth/synth.h"
#include "support/files.h"

namespace lockstep::testing {

namespace fs = std::filesystem;

inline std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.bytes, '\0');
  tensor.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// A safetensors file with this header, and a hole of `data_bytes` after it.
inline void write_header(const fs::path& path, const std::string& header, uint64_t data_bytes) {
  const uint64_t length = header.size();
  write_file(path, std::string(reinterpret_cast<const char*>(&length), 8) + header);
  fs::resize_file(path, 8 + length + data_bytes);
}

// A `tiny` checkpoint for a test to damage. Its folder's name has a space.
class TinyFolder {
 public:
  explicit TinyFolder(const Config& config = synth_preset("tiny"),
                      const SynthOptions& options = {}) {
    write_synthetic(config, path(), options);
  }

  fs::path path() const { return temp_.path() / "tiny model"; }
  fs::path shard_of_layer_0() const { return path() / "model-00002-of-00007.safetensors"; }

  std::string error() const {
    return error_of([&] { const SafetensorsCheckpoint checkpoint(path()); });
  }

  void edit_json(std::string_view file, const std::function<void(Json&)>& edit) const {
    Json json = read_json(path() / file);
    edit(json);
    write_file(path() / file, json.dump());
  }

  void patch_config(std::string_view patch) const {
    edit_json("config.json", [&](Json& json) { json.merge_patch(parse_json(patch, "patch")); });
  }

  // Replaces the shards and the index by one file of zeros, whose tensors `edit` may change.
  void rewrite_tensors(const std::function<void(TensorMap&)>& edit) const {
    TensorMap tensors = read_shards(path());
    for (const auto& entry : tensors) fs::remove(entry.second.file->path());
    fs::remove(path() / kIndexFile);
    edit(tensors);
    std::vector<Tensor> list;
    for (auto& [name, tensor] : tensors) {
      tensor.name = name;
      list.push_back(tensor);
    }
    create_safetensors(path() / "model.safetensors", list);
  }

  void set_tensor(const std::string& name, DType type, const std::vector<int64_t>& shape) const {
    rewrite_tensors([&](TensorMap& tensors) {
      tensors[name].type = type;
      tensors[name].shape = shape;
    });
  }

  void remove_tensors(std::string_view prefix) const {
    rewrite_tensors([&](TensorMap& tensors) {
      std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
    });
  }

 private:
  TempDir temp_;
};

inline Config tiny_with_dspark(int stages) {
  Config config = synth_preset("tiny");
  config.drafter = DrafterKind::kDspark;
  config.drafter_blocks = stages;
  config.dspark = {.block_size = 5,
                   .noise_token = 400,
                   .markov_rank = 32,
                   .target_layers = {1, 3},
                   .experts = config.experts,
                   .experts_per_token = config.experts_per_token};
  return config;
}

}  // namespace lockstep::testing
