#include "cli/on_ranks.h"

#include "base/error.h"
#include "checkpoint/locate.h"
#include "cli/launcher.h"
#include "lockstep/ranks.h"
#include "parallel/mpi/mpi_group.h"

namespace lockstep {

int run_on_ranks(ModelArguments& model, const std::vector<std::string>& words,
                 const std::function<int()>& command) {
  const int wanted = model.ranks.value_or(1);
  if (!started_by_launcher(wanted)) {
    if (wanted == 1) return command();
    require_mpi();
    check_ranks(
        open_checkpoint(locate_model(model.quiet_name()), model.options.draft_model)->config(),
        wanted);
    return launch_ranks(wanted, words);
  }

  // Before joining, because the others would wait for a rank that fails by itself after that.
  const std::string name = model.quiet_name();
  Ranks ranks;
  if (ranks.rank() > 0) {
    ranks.follow(name, model.options);
    return 0;
  }
  attach_to_launcher();
  if (model.ranks.value_or(ranks.size()) != ranks.size()) {
    fail("--tp is {}, but the launcher started {} ranks. Make them agree.", wanted, ranks.size());
  }
  model.options.ranks = ranks.group();
  return command();
}

}  // namespace lockstep
