#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/chat_guess.h"
#include "base/text_file.h"
#include "checkpoint/config.h"
#include "checkpoint/stored.h"

namespace lockstep {

struct ModelTexts {
  TextFile tokenizer;  // as a tokenizer.json
  FindText others;     // the prompt's texts and the sampling defaults, read when they are asked for
  std::optional<ChatGuess> chat_guess = {};  // of a GGUF file, whose texts may be another release's
};

// What a GGUF file stores, and the official files leave to be derived. Either may be empty.
struct EngramConstants {
  std::vector<int32_t> token_map;
  std::vector<uint64_t> multipliers;  // table after table
};

// A model's files, whose names, types, shapes and lengths agree with its config. Names are those of
// the official safetensors files, whatever the container. Threads may share one.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // What it was opened from.
  virtual const std::filesystem::path& path() const = 0;
  // Its drafter is kNone when the files hold none.
  virtual const Config& config() const = 0;

  // `name` is without ".weight", as in "layers.0.attn.wq_a" or "layers.0.hc_attn_fn".
  virtual StoredMatrix matrix(std::string_view name) const = 0;
  // A row for each token id, as in "embed.weight".
  virtual StoredMatrix table(std::string_view name) const = 0;
  // As in "norm.weight" or "layers.0.attn.attn_sink". One without a file is all ones.
  virtual StoredFloats floats(std::string_view name) const = 0;
  // The routed experts. `layer` is a prefix, such as "layers.0." or "mtp.0.".
  virtual int expert_count(std::string_view layer) const = 0;
  virtual StoredExpert expert(std::string_view layer, int id) const = 0;
  // A hash layer's tid2eid, [vocab_size, experts_per_token], with every id checked.
  virtual std::vector<int32_t> read_hash_routes(int layer) const = 0;
  virtual EngramConstants engram_constants() const { return {}; }

  // Those that hold weights, in an order that does not depend on their names. The order is part of
  // the disk cache's key.
  virtual std::vector<const File*> files() const = 0;
  virtual size_t tensor_count() const = 0;
  // A line about the files, for people.
  virtual std::string describe() const = 0;
  // Lines for the log, about what was chosen in opening it.
  virtual std::vector<std::string> notes() const { return {}; }

  virtual bool has_tokenizer() const = 0;
  // Throws if there is no tokenizer.
  virtual ModelTexts read_texts() const = 0;
};

// Checks everything that the headers can tell. Reads no weight. `path` is from locate_model(),
// and `draft_model` is a drafter's GGUF file.
std::unique_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& path,
                                                  const std::filesystem::path& draft_model = {});

// The same as Checkpoint::read_texts(), but the weights may be absent.
ModelTexts read_model_texts(const std::filesystem::path& path);

}  // namespace lockstep
