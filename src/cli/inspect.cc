#include <algorithm>

#include "base/error.h"
#include "base/sizes.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "diagnostics/bench/machine_limits.h"
#include "engine/api/front_end.h"

namespace lockstep {
namespace {

// A cautious guess at the share of the read bandwidth that decoding reaches.
constexpr double kExpectedShare = 0.75;

std::string describe_shapes(const Checkpoint& checkpoint) {
  const Config& c = checkpoint.config();
  const auto layers_of = [&](int ratio) { return std::ranges::count(c.compress_ratios, ratio); };
  const WeightFormat expert_format = checkpoint.expert("layers.0.", 0).gate.format;
  const std::string drafter = c.drafter == DrafterKind::kMtp ? "MTP"
                              : c.drafter == DrafterKind::kDspark
                                  ? fmt::format("DSpark, blocks of {}", c.dspark.block_size)
                                  : "none";
  return fmt::format("  layers      {}: {} window-only, {} of ratio 4, {} of ratio 128\n", c.layers,
                     layers_of(0), layers_of(kShortRatio), layers_of(kLongRatio)) +
         fmt::format("  widths      hidden {}, vocabulary {}, context {}\n", c.hidden_size,
                     c.vocab_size, c.max_positions) +
         fmt::format("  attention   {} heads of {} in {} groups, window {}\n", c.heads, c.head_dim,
                     c.output_groups, c.window) +
         fmt::format("  indexer     {} heads, top {}\n", c.index_heads, c.index_topk) +
         fmt::format("  experts     {} of width {} in {}, {} a token; {} hash layers\n", c.experts,
                     c.expert_width, format_name(expert_format), c.experts_per_token,
                     c.hash_layers) +
         fmt::format("  drafter     {}\n", drafter);
}

std::string describe_expected_speed(const LoadedModel& model) {
  const MemoryPlan& plan = model.plan;
  // The ranks share this machine's memory.
  const uint64_t token_bytes = plan.bytes_per_token * plan.place.ranks;
  ThreadPool pool(plan.threads);
  const double bandwidth = measure_read_bandwidth({model.kernels, pool});
  std::string text = fmt::format(
      "{}\nA token reads {} of weights, and memory delivers {:.1f} GB/s.\nExpected decode speed: "
      "about "
      "{:.1f} tok/s for one request, without drafts",
      describe_machine(plan.threads, model.kernels.isa), format_size(token_bytes), bandwidth / 1e9,
      kExpectedShare * bandwidth / static_cast<double>(token_bytes));
  if (plan.expert_slots == plan.experts) return text + ".\n";
  const Config& config = model.config();
  const uint64_t from_disk =
      plan.expert_bytes / plan.expert_slots * config.layers * config.experts_per_token;
  return text + fmt::format(", plus the time to read up to {} a token from disk.\n",
                            format_size(from_disk));
}

}  // namespace

int run_inspect(const ModelArguments& arguments) {
  const std::filesystem::path folder = locate_model(arguments.resolve());
  {
    // The shapes are worth seeing even if the model turns out not to fit.
    const std::unique_ptr<const Checkpoint> checkpoint = open_checkpoint(folder);
    for (int layer = 0; layer < checkpoint->config().hash_layers; ++layer)
      checkpoint->read_hash_routes(layer);
    print_now(checkpoint->describe() + "\n" + describe_shapes(*checkpoint));
  }
  const int ranks = arguments.ranks.value_or(1);
  const LoadedModel model(folder, arguments.options, {0, ranks, ranks});
  if (model.checkpoint.has_tokenizer()) {
    print_now(fmt::format("  tokenizer   {} tokens\n", FrontEnd(model).tokenizer.size()));
  } else {
    print_now("  tokenizer   missing: download tokenizer.json to work with text\n");
  }
  print_now(model.plan.describe() + "\n");
  print_now(describe_expected_speed(model));
  return 0;
}

}  // namespace lockstep
