#include "engine/loaded_model.h"

#include "base/log.h"
#include "base/topology.h"
#include "checkpoint/identity.h"

namespace lockstep {

LoadedModel::LoadedModel(const std::filesystem::path& folder, Options load_options)
    : options(std::move(load_options)),
      kernels(kernels_for(options.isa)),
      checkpoint(folder),
      plan(plan_memory(checkpoint, options)),
      weights_(checkpoint, options.precision, plan.sizing.max_depth > 0, arena_) {}

void LoadedModel::load() {
  ThreadPool pool(plan.threads);
  weights_.load(plan.expert_slots, {kernels, pool}, options.progress);
}

void LoadedModel::announce() const {
  log_info("{}, {}", describe_machine(plan.threads, kernels.isa), name_of(options.precision));
  log_info("{}", plan.describe());
}

Digest LoadedModel::cache_identity(const std::filesystem::path& cache_dir) const {
  ThreadPool pool(plan.threads);
  const Digest files = weights_identity(checkpoint, cache_dir, pool, options.progress);
  const std::string arithmetic =
      fmt::format("{} {}", name_of(options.precision), kArithmeticVersion);
  return sha256({files, std::as_bytes(std::span(arithmetic))});
}

std::vector<std::span<const std::byte>> LoadedModel::resident_buffers() const {
  std::vector<std::span<const std::byte>> buffers = arena_.large_buffers();
  // The experts' slots are laid out last, and are empty at first unless all fit.
  if (!weights_.experts.all_in_memory() && !buffers.empty()) buffers.pop_back();
  return buffers;
}

std::string describe_machine(int threads, Isa isa) {
  const Topology& machine = topology();
  const auto count = [](size_t number, const char* noun) {
    return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
  };
  return fmt::format("{}: {} on {} in {}, {}", machine.cpu_name, count(threads, "thread"),
                     count(machine.cores.size(), "core"), count(machine.numa_nodes, "NUMA node"),
                     name_of(isa));
}

}  // namespace lockstep
