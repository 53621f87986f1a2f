#include <unistd.h>

#include "base/error.h"
#include "checkpoint/locate.h"
#include "checkpoint/safetensors/safetensors.h"
#include "cli/commands.h"
#include "engine/api/request_checks.h"
#include "engine/engine_core.h"
#include "text/json_field.h"

namespace lockstep {
namespace {

std::vector<int32_t> read_token_ids(const std::string& path) {
  const JsonDocument document(read_file(path), path);
  std::vector<int32_t> tokens;
  for (const JsonField& item : document.root().items()) {
    tokens.push_back(static_cast<int32_t>(item.integer(INT32_MIN, INT32_MAX)));
  }
  if (tokens.empty()) fail("{} holds no token id. Write a JSON array, such as [0, 42].", path);
  return tokens;
}

void write_logits(LoadedModel& model, const std::vector<int32_t>& tokens,
                  const std::filesystem::path& path) {
  Tensor wanted;
  wanted.name = "logits";
  wanted.type = DType::kF32;
  wanted.shape = {std::ssize(tokens), model.config().vocab_size};
  const Tensor output = create_safetensors(path, {wanted})[0];

  model.announce();
  model.load();
  EngineCore core(model, RunConfig::planned(model));
  core.pool().pin_caller();
  core.compute_logits(tokens, [&](int position, std::span<const float> logits) {
    output.file->write(output.offset + position * logits.size_bytes(), std::as_bytes(logits));
  });
}

}  // namespace

int run_logits(const LogitsArguments& arguments) {
  namespace fs = std::filesystem;
  const std::vector<int32_t> tokens = read_token_ids(arguments.tokens_file);
  Options options = arguments.model.options;
  options.max_num_seqs = 1;
  if (!options.num_speculative_tokens) options.num_speculative_tokens = 0;
  LoadedModel model(locate_model(arguments.model.resolve()), options);
  check_token_ids(tokens, model.config().vocab_size, arguments.tokens_file);
  check_prompt(tokens, false, model.config().vocab_size, model.plan.scheduler_config.max_model_len);

  // A run that fails leaves no half-written file, and spoils no earlier one.
  const fs::path output = fs::weakly_canonical(arguments.output_file);
  if (fs::exists(output) && !fs::is_regular_file(output)) {
    fail("--output {} is not a regular file. Name a file.", arguments.output_file);
  }
  const fs::path partial = fmt::format("{}.{}.partial", output.string(), ::getpid());
  try {
    write_logits(model, tokens, partial);
    fs::rename(partial, output);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
  return 0;
}

}  // namespace lockstep
