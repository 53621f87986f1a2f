#include "checkpoint/checkpoint.h"

#include "checkpoint/gguf/gguf_checkpoint.h"
#include "checkpoint/gguf/gguf_drafter.h"
#include "checkpoint/gguf/gguf_search.h"
#include "checkpoint/safetensors/safetensors_checkpoint.h"

namespace lockstep {

std::unique_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& path,
                                                  const std::filesystem::path& draft_model) {
  if (is_gguf_file(path)) return open_gguf_checkpoint(path, draft_model);
  auto trunk = std::make_unique<SafetensorsCheckpoint>(path);
  if (draft_model.empty()) return trunk;
  auto drafter = std::make_unique<const GgufDrafter>(draft_model, trunk->config());
  return with_drafter(std::move(trunk), std::move(drafter));
}

ModelTexts read_model_texts(const std::filesystem::path& path) {
  return is_gguf_file(path) ? read_gguf_texts(path) : read_folder_texts(path);
}

}  // namespace lockstep
