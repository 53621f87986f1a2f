#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/sizes.h"
#include "base/system_limits.h"
#include "base/topology.h"
#include "cache/disk/disk_cache.h"
#include "cache/prefix_cache.h"
#include "engine/executor/executor.h"

namespace lockstep {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostSequences = 1024;
constexpr int kMostRows = 1 << 16;
constexpr int kAdaptiveMtpDepth = 4;
// With memory to spare, the prefix cache has room for this many tokens, or for the context.
constexpr int kWantedCachedTokens = 256 << 10;
// When experts are on disk the caches compete with them, and get this share.
constexpr uint64_t kCacheShareDivisor = 8;

void check_range(const char* flag, int value, int least, int most) {
  if (value < least || value > most)
    fail("{} is {}. Choose from {} to {}.", flag, value, least, most);
}

int choose_depth(const Config& config, const Options& options) {
  const bool dspark = config.drafter == DrafterKind::kDspark;
  const int most =
      std::min(dspark ? config.dspark.block_size : kMaxSpeculativeTokens, kMaxSpeculativeTokens);
  if (!options.num_speculative_tokens) {
    return config.drafter == DrafterKind::kNone ? 0 : dspark ? most : kAdaptiveMtpDepth;
  }
  const int depth = *options.num_speculative_tokens;
  if (depth > 0 && config.drafter == DrafterKind::kNone) {
    fail("--num-speculative-tokens is {}, but this checkpoint holds no drafter. Use 0 or auto.",
         depth);
  }
  check_range("--num-speculative-tokens", depth, 0, most);
  return depth;
}

// The sizing if memory were no limit.
Sizing wanted_sizing(const Config& config, const Options& options) {
  Sizing sizing;
  sizing.max_model_len = options.max_model_len.value_or(config.max_positions);
  check_range("--max-model-len", sizing.max_model_len, 1, config.max_positions);
  check_range("--max-num-seqs", options.max_num_seqs, 1, kMostSequences);
  if (options.max_num_batched_tokens < 1)
    check_range("--max-num-batched-tokens", options.max_num_batched_tokens, 1, kMostRows);
  sizing.max_rows =
      static_cast<int>(std::min<int64_t>({options.max_num_batched_tokens, kMostRows,
                                          int64_t{sizing.max_model_len} * options.max_num_seqs}));
  sizing.max_sequences = std::min(options.max_num_seqs, sizing.max_rows);
  sizing.max_depth = std::min(choose_depth(config, options), sizing.max_rows - 1);
  sizing.adaptive_depth = !options.num_speculative_tokens;
  sizing.lookahead = sizing.max_depth > 0 ? drafter_lookahead(config, sizing.max_depth) : 0;
  sizing.window = config.window;
  sizing.prefix_caching = options.enable_prefix_caching;

  const int context_pages = ceil_div(sizing.max_model_len, kPageTokens);
  const int all_running = context_pages * sizing.max_sequences;
  const int cached =
      std::max(context_pages, std::min(kWantedCachedTokens / kPageTokens, 4 * all_running));
  sizing.history_pages = sizing.prefix_caching ? std::max(all_running, cached) : all_running;
  sizing.restore_points = sizing.prefix_caching ? cached : 0;
  return sizing;
}

uint64_t cache_bytes(const CacheLayout& layout, const Sizing& sizing) {
  Arena arena(Arena::Mode::kCount);
  const KvCache cache(layout, sizing.pool_pages(), arena);
  return arena.bytes();
}

uint64_t scratch_bytes(Weights& weights, const Sizing& sizing, int threads) {
  Arena arena(Arena::Mode::kCount);
  ThreadPool pool(1);
  const KvCache cache(CacheLayout(weights.config, weights.precision), {}, arena);
  const Executor executor(weights, cache, {kernels_for(Isa::kPortable), pool}, sizing, threads,
                          arena);
  return arena.bytes();
}

// One sequence, of the length that was asked for or else of a few pages, and no restore point.
Sizing least_sizing(Sizing sizing, const Options& options) {
  if (!options.max_model_len)
    sizing.max_model_len = std::min(sizing.max_model_len, 4 * kPageTokens);
  sizing.max_sequences = 1;
  sizing.history_pages = ceil_div(sizing.max_model_len, kPageTokens);
  sizing.restore_points = 0;
  return sizing;
}

// Grows `least` towards `wanted` within the budget. Each part in turn may take a share of what is
// left, and a second round hands out the rest.
Sizing fit_caches(const CacheLayout& layout, const Sizing& least, const Sizing& wanted,
                  uint64_t budget) {
  Sizing sizing = least;
  const auto grow = [&](int Sizing::*count, int most, uint64_t divisor) {
    const uint64_t used = cache_bytes(layout, sizing);
    Sizing one_more = sizing;
    ++(one_more.*count);
    const uint64_t each = std::max<uint64_t>(1, cache_bytes(layout, one_more) - used);
    sizing.*count += static_cast<int>(
        std::min<uint64_t>(std::max(0, most - sizing.*count), (budget - used) / divisor / each));
  };
  grow(&Sizing::max_sequences, wanted.max_sequences, 2);
  grow(&Sizing::history_pages, ceil_div(wanted.max_model_len, kPageTokens), 2);
  grow(&Sizing::restore_points, std::min(wanted.restore_points, sizing.history_pages), 1);
  grow(&Sizing::history_pages, wanted.history_pages, 1);
  grow(&Sizing::restore_points, wanted.restore_points, 1);
  grow(&Sizing::max_sequences, wanted.max_sequences, 1);
  sizing.max_model_len = static_cast<int>(
      std::min<int64_t>(wanted.max_model_len, int64_t{sizing.history_pages} * kPageTokens));
  return sizing;
}

uint64_t program_bytes(const Checkpoint& checkpoint, const Options& options, int threads) {
  return 24 * kMiB + checkpoint.tensors().size() * 2 * kKiB +
         checkpoint.config().vocab_size * kKiB + threads * Packer::kBytesPerThread +
         (options.cache_dir.empty() ? 0 : DiskCache::kQueueBytes);
}

}  // namespace

void check_ranks(const Config& config, int ranks) {
  if (config.output_groups % ranks == 0) return;
  std::string sizes = "1";
  for (int size = 2; size <= config.output_groups; ++size) {
    if (config.output_groups % size == 0) sizes += fmt::format(", {}", size);
  }
  fail("--tp {} does not divide this model's {} output groups. Choose from {}.", ranks,
       config.output_groups, sizes);
}

MemoryPlan plan_memory(const Checkpoint& checkpoint, const Options& options, const Place& place) {
  check_ranks(checkpoint.config(), place.ranks);
  MemoryPlan plan;
  plan.place = place;
  plan.threads = options.threads.value_or(default_threads());
  check_range("--threads", plan.threads, 1, kMostThreads);
  const Sizing wanted = wanted_sizing(checkpoint.config(), options);
  const Sizing least = least_sizing(wanted, options);

  Arena dense(Arena::Mode::kCount);
  Weights weights(checkpoint, options.precision, wanted.max_depth > 0, dense, place);
  const CacheLayout layout(weights.config, options.precision);
  const uint64_t slot_bytes = weights.experts.slot_bytes();
  plan.experts = weights.experts.count();
  plan.bytes_per_token = weights.bytes_per_token();
  plan.budget = (options.memory ? *options.memory : available_memory()) / place.ranks_on_host;
  plan.dense_bytes = dense.bytes();
  plan.scratch_bytes = scratch_bytes(weights, wanted, plan.threads);
  plan.program_bytes =
      program_bytes(checkpoint, options, plan.threads) + weights.experts.staging_bytes();

  const uint64_t least_cache = cache_bytes(layout, least);
  if (options.kv_cache_memory.value_or(least_cache) < least_cache) {
    fail(
        "--kv-cache-memory is {}, but one sequence of {} tokens needs {}. Raise it, or lower "
        "--max-model-len or --max-num-batched-tokens.",
        format_size(*options.kv_cache_memory), least.max_model_len, format_least_size(least_cache));
  }
  const uint64_t fixed = plan.total();
  const uint64_t needed = fixed + slot_bytes + options.kv_cache_memory.value_or(least_cache);
  if (plan.budget < needed) {
    fail(
        "too little memory: {} is {}, and this model needs at least {}, of which {} is weights "
        "that cannot stay on disk. Raise --memory, or lower --kv-cache-memory, --max-model-len or "
        "--max-num-batched-tokens.",
        fmt::format("{}{}", place.ranks_on_host > 1 ? "this rank's share of " : "",
                    options.memory ? "--memory" : "what is available"),
        format_size(plan.budget), format_least_size(needed), format_size(plan.dense_bytes));
  }

  const uint64_t spare = plan.budget - fixed - slot_bytes;
  const uint64_t other_experts = (plan.experts - 1) * slot_bytes;
  uint64_t for_caches = std::max(least_cache, spare / kCacheShareDivisor);
  if (spare >= other_experts + least_cache) {
    const uint64_t beyond_experts = spare - other_experts;
    for_caches =
        std::clamp(beyond_experts / 2, std::min(for_caches, beyond_experts), beyond_experts);
  }
  plan.sizing = fit_caches(layout, least, wanted, options.kv_cache_memory.value_or(for_caches));
  plan.cache_bytes = cache_bytes(layout, plan.sizing);
  plan.scratch_bytes = scratch_bytes(weights, plan.sizing, plan.threads);
  plan.expert_slots =
      static_cast<int>(std::min<uint64_t>(plan.experts, (plan.budget - plan.total()) / slot_bytes));
  plan.expert_bytes = plan.expert_slots * slot_bytes;
  if (plan.expert_slots < plan.experts) plan.sizing.expert_slots = plan.expert_slots;
  return plan;
}

std::string MemoryPlan::describe() const {
  const auto line = [](const char* name, uint64_t bytes, const std::string& note = "") {
    return fmt::format("\n  {:<15}{:>11}{}{}", name, format_size(bytes), note.empty() ? "" : "  ",
                       note);
  };
  return fmt::format("Memory plan{}, within {}:", place.ranks > 1 ? " of rank 0" : "",
                     format_size(budget)) +
         line("dense weights", dense_bytes) +
         line("routed experts", expert_bytes,
              expert_slots == experts
                  ? fmt::format("all {}", experts)
                  : fmt::format("{} of {}; the others are read from disk", expert_slots, experts)) +
         line("caches", cache_bytes,
              fmt::format("context {}, {} sequences, {} tokens in all, {} restore points",
                          sizing.max_model_len, sizing.max_sequences,
                          int64_t{sizing.history_pages} * kPageTokens, sizing.restore_points)) +
         line("scratch", scratch_bytes, fmt::format("{} rows a step", sizing.max_rows)) +
         line("program", program_bytes) + line("total", total());
}

}  // namespace lockstep
