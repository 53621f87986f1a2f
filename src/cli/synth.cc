#include "diagnostics/synth/synth.h"

#include "base/log.h"
#include "base/topology.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace lockstep {

int run_synth(const SynthArguments& arguments) {
  const Config config = synth_preset(arguments.preset);
  const bool sparse = arguments.preset.starts_with("flash");
  const int usual = sparse ? kFlashWrittenExperts : config.experts;
  const int written = std::min(arguments.written_experts.value_or(usual), config.experts);
  write_synthetic(config, arguments.folder,
                  {.seed = arguments.seed,
                   .written_experts = written,
                   .written_tables = !sparse,
                   .fp8_experts = arguments.fp8_experts,
                   .threads = default_threads(),
                   .progress = progress_bar("Writing")});
  log_info("Wrote {} to {}. Its weights are random, so its text is noise.", arguments.preset,
           arguments.folder);
  if (written < config.experts) {
    log_info(
        "{} of each layer's {} routed experts are holes: they read as zeros, and cost no disk "
        "reads.",
        config.experts - written, config.experts);
  }
  if (sparse && !config.engram.layers.empty()) log_info("The Engram tables are holes.");
  return 0;
}

}  // namespace lockstep
