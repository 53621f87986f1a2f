#include "diagnostics/verify/verify_cases.h"

#include <set>

#include "base/error.h"

namespace lockstep {
namespace {

std::vector<GuardCase> cases_for_any_ranks(const LoadedModel& model, bool full) {
  using Cache = GuardCase::Cache;
  const int threads = model.plan.threads;
  std::vector<GuardCase> cases = {{.name = "plain"}, {.name = "batch", .batched = true}};
  for (const int chunk : full ? std::vector{1, 3, 37, 127} : std::vector{37}) {
    cases.push_back({.name = fmt::format("chunk-{}", chunk), .chunk = chunk});
  }
  std::set<int> other_threads = {threads == 1 ? 2 : threads - 1};
  if (full) other_threads.insert(threads + 3);
  for (const int count : other_threads) {
    cases.push_back({.name = fmt::format("threads-{}", count), .brief = !full, .threads = count});
  }
  for (const Isa isa : supported_isas()) {
    if (isa == model.kernels.isa) continue;
    cases.push_back({.name = fmt::format("isa-{}", name_of(isa)),
                     .brief = !full || isa == Isa::kPortable,
                     .isa = isa});
  }
  cases.push_back({.name = "prefix-cache", .cache = Cache::kWarm});
  cases.push_back({.name = "preemption", .batched = true, .preempts = true});

  const int deepest = model.plan.sizing.max_depth;
  if (full || deepest == 0) cases.push_back({.name = "disk-cache", .cache = Cache::kDisk});
  if (deepest == 0) return cases;
  std::set<int> depths = {1, std::min(3, deepest)};
  if (full) depths.insert(deepest);
  for (const int depth : depths) {
    const auto add = [&](const char* suffix, GuardCase made) {
      made.name = fmt::format("k{}{}", depth, suffix);
      made.depth = depth;
      cases.push_back(made);
    };
    add("", {.name = ""});
    if (full || depth == 1) add("-prefix-cache", {.name = "", .cache = Cache::kWarm});
    if (!full && depth != *depths.rbegin()) continue;
    add("-disk-cache", {.name = "", .cache = Cache::kDisk});
    add("-batch-cold-cache", {.name = "", .cache = Cache::kCold, .batched = true, .chunk = 61});
    add("-preemption", {.name = "", .cache = Cache::kCold, .batched = true, .preempts = true});
  }
  if (full) {
    cases.push_back({.name = "auto-batch-prefix-cache",
                     .depth = deepest,
                     .adaptive = true,
                     .cache = Cache::kWarm,
                     .batched = true});
  }
  return cases;
}

}  // namespace

std::vector<GuardCase> guard_cases(const LoadedModel& model, bool full) {
  std::vector<GuardCase> cases = cases_for_any_ranks(model, full);
  const int ranks = model.plan.place.ranks;
  if (ranks == 1) return cases;
  cases.insert(cases.begin(), cases.front());
  cases.push_back({.name = "by-rows", .batched = true, .by_rows = true});
  for (GuardCase& each : std::span(cases).subspan(1))
    each.name = fmt::format("tp{}-{}", ranks, each.name);
  return cases;
}

Arrangement arrangement_of(const GuardCase& guard_case, const LoadedModel& model) {
  Arrangement arrangement = Arrangement::planned(model);
  arrangement.cache_dir.clear();
  if (guard_case.threads > 0) arrangement.threads = guard_case.threads;
  if (guard_case.isa != Isa::kAuto) arrangement.isa = guard_case.isa;

  Sizing& sizing = arrangement.sizing;
  if (guard_case.chunk > 0) sizing.max_rows = guard_case.chunk;
  sizing.max_sequences = guard_case.batched ? std::min(sizing.max_sequences, sizing.max_rows) : 1;
  sizing.max_depth = guard_case.depth;
  sizing.adaptive_depth = guard_case.adaptive;
  sizing.lookahead = guard_case.depth > 0 ? drafter_lookahead(model.config(), guard_case.depth) : 0;
  sizing.prefix_caching = guard_case.cache != GuardCase::Cache::kOff;
  if (guard_case.by_rows) sizing.least_owned_rows = 0;
  if (guard_case.preempts) {
    sizing.history_pages = 2;
    sizing.max_model_len = 2 * kPageTokens;
  }
  return arrangement;
}

}  // namespace lockstep
