#include "checkpoint/gguf/gguf_checkpoint.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/sizes.h"
#include "checkpoint/gguf/gguf_config.h"
#include "checkpoint/gguf/gguf_drafter.h"
#include "checkpoint/gguf/gguf_early_v41.h"
#include "checkpoint/gguf/gguf_search.h"
#include "checkpoint/gguf/gguf_texts.h"
#include "checkpoint/gguf/gguf_weights.h"
#include "formats/ggml/ggml_types.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The trunk alone.
class GgufCheckpoint final : public Checkpoint {
 public:
  explicit GgufCheckpoint(const fs::path& file)
      : set_(with_early_v41_parts(open_gguf_set(file))),
        config_(read_gguf_config(set_)),
        weights_(set_, config_) {}

  const fs::path& path() const override { return set_.file->path(); }
  const Config& config() const override { return config_; }

  StoredMatrix matrix(std::string_view name) const override { return weights_.matrix(name); }
  StoredMatrix table(std::string_view name) const override { return weights_.matrix(name); }
  StoredFloats floats(std::string_view name) const override { return weights_.floats(name); }
  int expert_count(std::string_view /*layer*/) const override { return config_.experts; }
  StoredExpert expert(std::string_view layer, int id) const override {
    return weights_.expert(layer, id);
  }
  std::vector<int32_t> read_hash_routes(int layer) const override {
    return weights_.read_hash_routes(layer, config_.experts);
  }
  EngramConstants engram_constants() const override { return read_engram_constants(set_); }

  std::vector<const File*> files() const override { return set_.files(); }
  size_t tensor_count() const override { return set_.tensors.size(); }
  std::string describe() const override;
  std::vector<std::string> notes() const override { return notes_; }

  bool has_tokenizer() const override { return has_gguf_tokenizer(set_); }
  ModelTexts read_texts() const override { return read_gguf_texts(set_); }

  // Null if there is none. One that was passed over leaves a note.
  std::unique_ptr<const GgufDrafter> find_drafter();

 private:
  GgufSet set_;
  Config config_;
  GgufWeights weights_;
  std::vector<std::string> notes_;
};

// With the types, since neither a file's name nor its keys tell them.
std::string GgufCheckpoint::describe() const {
  uint64_t bytes = 0;
  std::map<std::string_view, int> counts;
  for (const auto& entry : set_.tensors) {
    bytes += entry.second.bytes;
    if (entry.second.type != nullptr) ++counts[entry.second.type->name];
  }
  std::string types;
  for (const auto& [name, count] : counts)
    types += fmt::format("{}{} {}", types.empty() ? "" : ", ", count, name);
  return fmt::format("{}: {} tensors in {} GGUF file{}, {} ({})", path().string(),
                     set_.tensors.size(), set_.parts.size(), set_.parts.size() > 1 ? "s" : "",
                     format_size(bytes), types);
}

std::unique_ptr<const GgufDrafter> GgufCheckpoint::find_drafter() {
  const DrafterKind released =
      listed_drafter_blocks(set_) == 1 ? DrafterKind::kMtp : DrafterKind::kDspark;
  std::unique_ptr<const GgufDrafter> best;
  for (const fs::path& file : find_gguf_drafters(path())) {
    try {
      auto drafter = std::make_unique<const GgufDrafter>(file, config_);
      const bool is_released = drafter->config.drafter == released;
      if (!best || is_released) best = std::move(drafter);
      if (is_released) break;
    } catch (const Error& error) {
      notes_.push_back(fmt::format("A drafter beside the model is not used. {}", error.what()));
    }
  }
  if (best) notes_.clear();
  return best;
}

}  // namespace

std::unique_ptr<const Checkpoint> open_gguf_checkpoint(const fs::path& path,
                                                       const fs::path& draft_model) {
  auto trunk = std::make_unique<GgufCheckpoint>(path);
  std::unique_ptr<const GgufDrafter> drafter =
      draft_model.empty() ? trunk->find_drafter()
                          : std::make_unique<const GgufDrafter>(draft_model, trunk->config());
  if (!drafter) return trunk;
  return with_drafter(std::move(trunk), std::move(drafter));
}

ModelTexts read_gguf_texts(const fs::path& path) {
  const fs::path first = first_gguf_part(path);
  if (!is_listed(first)) open_gguf_set(path);  // for its message
  return read_gguf_texts(read_gguf(first));
}

}  // namespace lockstep
