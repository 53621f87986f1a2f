#include "model/layers.h"

#include <algorithm>

namespace lockstep {
namespace {

int most_products(const Config& config) {
  return std::max({2 * (config.experts + 1), config.output_groups, 6});
}

int most_k_slices(const Config& config) {
  return std::max({kStreams * config.hidden_size / block_unit(config.hidden_size),
                   ceil_div(config.hidden_size, kSplitKCols), config.output_groups});
}

// More than the epilogues of any one loop have.
int most_units(const Config& config) {
  return (config.experts + 1) * ceil_div(config.expert_width, kBlockCols) + config.heads +
         config.index_heads + 1 + config.output_groups * ceil_div(config.output_rank, kBlockCols) +
         ceil_div(config.hidden_size, kBlockCols);
}

}  // namespace

Layers::Layers(Weights& model_weights, const KvCache& cache, const CpuContext& machine,
               Scratch& scratch)
    : weights(model_weights),
      products(scratch, most_products(weights.config), most_k_slices(weights.config),
               most_units(weights.config)),
      exchange(machine.ranks, weights.sharding.place, scratch.arena()),
      residual(weights.config, scratch),
      attention(weights.config, weights.sharding, scratch),
      moe(weights.config, model_weights.experts, scratch, attention.largest_buffer()),
      head(weights.config, scratch),
      cache_(cache),
      machine_(machine),
      plain_rotary_(weights.config, false),
      compressed_rotary_(weights.config, true),
      rotations_(scratch.rows<Rotation>(2)) {}

Pass Layers::begin(const StepPlan& plan, bool by_rows) {
  const Pass pass = {weights.config,
                     machine_,
                     machine_.kernels,
                     plan,
                     cache_,
                     products,
                     exchange,
                     weights.sharding,
                     observer,
                     rotations_,
                     by_rows ? Split::divided(plan.rows) : Split::everyone(plan.rows)};
  pass.for_all_rows([&](int row) {
    rotations_[row][0] = plain_rotary_.at(plan.positions[row]);
    rotations_[row][1] = compressed_rotary_.at(plan.positions[row]);
  });
  return pass;
}

void Layers::run(const Pass& pass, const LayerWeights& layer, const LayerWeights* next) {
  const int width = pass.config.hidden_size;
  const Activations& attention_input = residual.read(pass, layer, layer.attention_mix);
  pass.observe("attention input", layer.number, attention_input.values, width);
  attention.run(pass, layer, attention_input, residual.writer(&layer.moe_mix));

  const Activations& moe_input = residual.read(pass, layer, layer.moe_mix);
  pass.observe("expert input", layer.number, moe_input.values, width);
  moe.run(pass, layer, moe_input,
          residual.writer(next != nullptr ? &next->attention_mix : nullptr));
  pass.observe("streams", layer.number, residual.streams(), kStreams * width);
}

}  // namespace lockstep
