#include "model/layers.h"

#include <algorithm>

namespace lockstep {
namespace {

int most_products(const Config& config) {
  return std::max({2 * (config.experts + 1), config.output_groups, 6});
}

int most_segments(const Config& config) {
  return std::max(ceil_div(kStreams * config.hidden_size, kSeamCols), config.output_groups);
}

}  // namespace

Layers::Layers(Weights& model_weights, const KvCache& cache, const Machine& machine,
               Scratch& scratch)
    : weights(model_weights),
      products(scratch, most_products(weights.config), most_segments(weights.config)),
      exchange(machine.ranks, weights.sharding.place, scratch.arena()),
      residual(weights.config, scratch),
      attention(weights.config, weights.sharding, scratch),
      moe(weights.config, model_weights.experts, scratch),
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

void Layers::run(const Pass& pass, const LayerWeights& layer) {
  const int width = pass.config.hidden_size;
  pass.enter("hyper-connections", layer);
  const Activations& attention_input = residual.read(pass, layer.attention_mix);
  pass.observe("attention input", layer.number, attention_input.values, width);
  residual.write(pass, attention.run(pass, layer, attention_input));

  pass.enter("hyper-connections", layer);
  const Activations& moe_input = residual.read(pass, layer.moe_mix);
  pass.observe("expert input", layer.number, moe_input.values, width);
  residual.write(pass, moe.run(pass, layer, moe_input));
  pass.observe("streams", layer.number, residual.streams(), kStreams * width);
}

}  // namespace lockstep
