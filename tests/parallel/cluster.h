#pragma once

// A whole engine over ranks made of threads.

#include "base/error.h"
#include "engine/harness.h"
#include "engine/ranks/worker.h"
#include "parallel/thread_group.h"

namespace lockstep::testing {

// Values of SchedulerConfig::least_owned_rows that force a layout.
inline constexpr int kAlwaysByRows = 0;
inline constexpr int kAlwaysByHeads = 1 << 16;

// The experts' three blocks, the last of them short, leave uneven or empty shares at every size.
inline Config grouped_config(int groups, DrafterKind drafter = DrafterKind::kMtp) {
  Config config = ragged_config(drafter);
  config.heads = config.output_groups = groups;
  config.expert_width = 288;
  return config;
}

inline Config grouped_v41_config(int groups) {
  Config config = ragged_v41_config();
  config.heads = config.output_groups = groups;
  config.expert_width = 288;
  return config;
}

// What one rank is started with.
struct Member {
  std::filesystem::path folder;
  Options options = small_options();
};

// Calls lead(options) on rank 0, while the others carry out its commands.
inline void run_cluster(const std::vector<Member>& members,
                        const std::function<void(const Options&)>& lead) {
  run_ranks(static_cast<int>(members.size()), [&](RankGroup& group) {
    Member own = members[group.place().rank];
    if (!group.place().leads()) return run_worker(group, own.folder.string(), own.options);
    own.options.ranks = &group;
    lead(own.options);
    CommandBuffer().send(group, Command::kStop);
  });
}

inline void with_model_on(const std::vector<Member>& members,
                          const std::function<void(TestModel&)>& use) {
  run_cluster(members, [&](const Options& options) {
    TestModel model(members[0].folder, options);
    use(model);
  });
}

inline bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

}  // namespace lockstep::testing
