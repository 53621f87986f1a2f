#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors/safetensors.h"

namespace lockstep {

// A folder in the official format: config.json, safetensors shards and the tokenizer's files.
class SafetensorsCheckpoint : public Checkpoint {
 public:
  explicit SafetensorsCheckpoint(const std::filesystem::path& folder);

  const std::filesystem::path& path() const override { return folder_; }
  const Config& config() const override { return config_; }

  StoredMatrix matrix(std::string_view name) const override;
  StoredMatrix table(std::string_view name) const override { return matrix(name); }
  StoredFloats floats(std::string_view name) const override;
  int expert_count(std::string_view layer) const override;
  StoredExpert expert(std::string_view layer, int id) const override;
  std::vector<int32_t> read_hash_routes(int layer) const override;

  std::vector<const File*> files() const override;
  size_t tensor_count() const override { return tensors_.size(); }
  std::string describe() const override;

  bool has_tokenizer() const override;
  ModelTexts read_texts() const override;

  // Without those of a vision tower.
  const TensorMap& tensors() const { return tensors_; }
  const Tensor& tensor(std::string_view name) const;

 protected:
  // Checks nothing.
  SafetensorsCheckpoint(std::filesystem::path folder, Config config, TensorMap tensors);

 private:
  std::filesystem::path folder_;
  Config config_;
  TensorMap tensors_;
};

ModelTexts read_folder_texts(const std::filesystem::path& folder);

}  // namespace lockstep
