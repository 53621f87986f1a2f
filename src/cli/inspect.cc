#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/sizes.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/shapes.h"
#include "cli/terminal.h"
#include "diagnostics/bench/machine_limits.h"
#include "engine/api/front_end.h"

namespace lockstep {
namespace {

// A cautious guess at the share of the read bandwidth that decoding reaches.
constexpr double kExpectedShare = 0.75;

struct Speed {
  uint64_t token_bytes;
  double bandwidth;

  double tokens_per_second() const {
    return kExpectedShare * bandwidth / static_cast<double>(token_bytes);
  }
};

Speed expected_speed(const LoadedModel& model) {
  ThreadPool pool(model.plan.threads);
  // The ranks share this machine's memory.
  return {model.plan.bytes_per_token * model.plan.place.ranks,
          measure_read_bandwidth({model.kernels, pool})};
}

std::string describe_expected_speed(const LoadedModel& model) {
  const MemoryPlan& plan = model.plan;
  const Speed speed = expected_speed(model);
  std::string text = fmt::format(
      "{}\nA token reads {} of weights, and memory delivers {:.1f} GB/s.\nExpected decode speed: "
      "about "
      "{:.1f} tok/s for one request, without drafts",
      describe_machine(plan.threads, model.kernels.isa), format_size(speed.token_bytes),
      speed.bandwidth / 1e9, speed.tokens_per_second());
  if (plan.expert_slots == plan.experts) return text + ".\n";
  const Config& config = model.config();
  const uint64_t from_disk =
      plan.expert_bytes / plan.expert_slots * config.layers * config.experts_per_token;
  return text + fmt::format(", plus the time to read up to {} a token from disk.\n",
                            format_size(from_disk));
}

OrderedJson inspection_json(const LoadedModel& model) {
  return {{"shapes", shapes_json(model.checkpoint)},
          {"max_model_len", model.plan.scheduler_config.max_model_len},
          {"resident_bytes", model.plan.total()},
          {"decode_tokens_per_second", expected_speed(model).tokens_per_second()}};
}

}  // namespace

int run_inspect(const InspectArguments& arguments) {
  const std::filesystem::path folder = locate_model(arguments.resolve());
  {
    // The shapes are worth seeing even if the model turns out not to fit.
    const std::unique_ptr<const Checkpoint> checkpoint =
        open_checkpoint(folder, arguments.options.draft_model);
    for (int layer = 0; layer < checkpoint->config().hash_layers; ++layer)
      checkpoint->read_hash_routes(layer);
    if (!arguments.json) print_now(checkpoint->describe() + "\n" + describe_shapes(*checkpoint));
  }
  const int ranks = arguments.ranks.value_or(1);
  const LoadedModel model(folder, arguments.options, {0, ranks, ranks});
  std::optional<int> tokens;
  if (model.checkpoint.has_tokenizer()) tokens = FrontEnd(model).tokenizer.size();
  if (arguments.json) {
    print_now(inspection_json(model).dump(2) + "\n");
    return 0;
  }
  if (tokens) {
    print_now(fmt::format("  tokenizer   {} tokens\n", *tokens));
  } else {
    print_now("  tokenizer   missing: download tokenizer.json to work with text\n");
  }
  print_now(model.plan.describe() + "\n");
  print_now(describe_expected_speed(model));
  return 0;
}

}  // namespace lockstep
