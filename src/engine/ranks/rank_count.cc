#include "engine/ranks/rank_count.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace lockstep {
namespace {

// A rank with fewer could not use a node's bandwidth.
constexpr int kLeastThreadsOfRank = 2;

std::optional<MemoryPlan> plan_if_it_fits(int ranks, const Checkpoint& checkpoint,
                                          const Options& options, int threads) try {
  return plan_on_ranks(checkpoint, options, ranks, threads);
} catch (const Error&) {
  return std::nullopt;
}

bool holds_all_experts(const MemoryPlan& plan) {
  return plan.scheduler_config.expert_slots == INT_MAX;
}

bool loses_nothing(const MemoryPlan& divided, const MemoryPlan& whole) {
  return holds_all_experts(divided) &&
         divided.scheduler_config.max_model_len >= whole.scheduler_config.max_model_len &&
         divided.scheduler_config.max_sequences >= whole.scheduler_config.max_sequences &&
         (divided.engram_in_memory() || !whole.engram_in_memory());
}

}  // namespace

int ranks_for_nodes(const Checkpoint& checkpoint, const Options& options,
                    std::span<const int> node_cores, int threads) {
  const int nodes = static_cast<int>(node_cores.size());
  // Ranks divide the cores equally, which would cut through unequal nodes.
  if (nodes < 2 || std::ranges::count(node_cores, node_cores[0]) != nodes) return 1;
  const std::optional<MemoryPlan> whole = plan_if_it_fits(1, checkpoint, options, threads);
  if (!whole || !holds_all_experts(*whole)) return 1;
  for (int ranks = std::min(nodes, threads / kLeastThreadsOfRank); ranks > 1; --ranks) {
    if (nodes % ranks != 0 || checkpoint.config().output_groups % ranks != 0) continue;
    const std::optional<MemoryPlan> divided = plan_if_it_fits(ranks, checkpoint, options, threads);
    if (divided && loses_nothing(*divided, *whole)) return ranks;
  }
  return 1;
}

MemoryPlan plan_on_ranks(const Checkpoint& checkpoint, Options options, int ranks, int threads) {
  if (!options.threads) options.threads = std::max(1, threads / ranks);
  MemoryPlan plan = plan_memory(checkpoint, options, {0, ranks, ranks});
  for (int rank = 1; rank < ranks; ++rank) {
    plan.scheduler_config.narrow_to(
        plan_memory(checkpoint, options, {rank, ranks, ranks}).scheduler_config);
  }
  return plan;
}

}  // namespace lockstep
