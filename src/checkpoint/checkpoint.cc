#include "checkpoint/checkpoint.h"

#include "checkpoint/safetensors/safetensors_checkpoint.h"

namespace lockstep {

std::unique_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& path) {
  return std::make_unique<SafetensorsCheckpoint>(path);
}

ModelTexts read_model_texts(const std::filesystem::path& path) { return read_folder_texts(path); }

}  // namespace lockstep
