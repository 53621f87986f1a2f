#include "engine/weights.h"

namespace lockstep {
namespace {

Config config_in_use(Config config, bool with_drafter) {
  if (!with_drafter) {
    config.drafter = DrafterKind::kNone;
    config.drafter_blocks = 0;
  }
  return config;
}

}  // namespace

Weights::Weights(const Checkpoint& checkpoint, Precision precision, bool with_drafter, Arena& arena,
                 const Place& own)
    : cpu(checkpoint, config_in_use(checkpoint.config(), with_drafter), precision, arena, own),
      model(lay_out_model(cpu.config, precision, cpu, arena)) {}

uint64_t Weights::bytes_per_token() const {
  return model->trunk_matrix_bytes +
         cpu.experts.slot_bytes() * cpu.config.layers * cpu.config.experts_per_token;
}

}  // namespace lockstep
