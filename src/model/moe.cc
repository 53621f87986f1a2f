#include "model/moe.h"

namespace lockstep {

Moe::Moe(const Config& config, ExpertStore& store, Scratch& scratch, Rows<float> idle)
    : router_(config, scratch),
      waves_(config, store, router_, scratch.capacity()),
      hidden_(scratch.activations(config.expert_width, 1, config.experts_per_token + 1,
                                  waves_.most_pairs())),
      up_(scratch.rows<float>(config.expert_width, config.experts_per_token + 1,
                              waves_.most_pairs())),
      pair_outputs_(scratch.rows_within(idle, config.hidden_size, config.experts_per_token + 1)),
      output_(scratch.rows<float>(config.hidden_size)) {}

void Moe::compute_hidden(const Pass& pass, std::span<const Share> wave,
                         const Activations& x) const {
  const Range own = pass.own(pass.sharding.expert_width);
  const auto activate = [this, &pass](int pair, Range cols) {
    pass.kernels.swiglu(hidden_.values[pair] + cols.begin, up_[pair] + cols.begin,
                        pass.config.swiglu_limit, cols.size());
    hidden_.quantize_cols(pass.kernels, pair, cols.begin, cols.size());
  };
  for (const Share& share : wave) {
    const int32_t* rows = router_.rows_of_pairs() + share.first_pair;
    pass.products.add(
        {&share.weights->gate, x, hidden_.values.from(share.place), share.pairs, rows});
    pass.products.add({&share.weights->up, x, up_.from(share.place), share.pairs, rows});
    pass.then_each_row({{share.place, share.place + share.pairs}, own}, kBlockCols, activate);
  }
  pass.finish();

  const Split pairs = Split::everyone(wave.back().place + wave.back().pairs);
  pass.move(hidden_, {pairs, pass.sharding.expert_width},
            {pairs, Split::everyone(pass.config.expert_width)});
  pass.finish();
}

void Moe::add_up(const Pass& pass, Tile tile) const {
  for (int row = tile.rows.begin; row < tile.rows.end; ++row) {
    pass.kernels.weighted_sum(pair_outputs_.data + tile.cols.begin, pair_outputs_.stride,
                              router_.pairs_of(row), router_.weights_of(row),
                              pass.config.experts_per_token + 1, tile.cols.size(),
                              output_[row] + tile.cols.begin);
  }
}

void Moe::sum_and_write(const Pass& pass, const HyperConnections::Writer& writer) const {
  const Split cols = Sharding::outputs(pass.config.hidden_size);
  const bool alone = pass.sharding.place.ranks == 1;
  if (!alone) {
    pass.then({{0, pass.plan.rows}, pass.own(cols)}, writer.unit(),
              [this, &pass](Tile tile) { add_up(pass, tile); });
    pass.finish();
    pass.move(output_, {pass.all_rows(), cols}, {pass.owners, Split::everyone(cols.count)});
  }
  pass.then({pass.own_rows(), {0, cols.count}}, writer.unit(),
            [this, alone, &pass, &writer](Tile tile) {
              if (alone) add_up(pass, tile);
              writer.write(pass, output_, tile);
            });
  pass.finish();
}

void Moe::run(const Pass& pass, const LayerWeights& layer, const Activations& x,
              const HyperConnections::Writer& writer) {
  pass.enter("router", layer);
  router_.route(pass, layer, x);
  pass.enter("experts", layer);
  waves_.begin_layer(pass, layer);
  for (auto wave = waves_.next(pass); !wave.empty(); wave = waves_.next(pass)) {
    compute_hidden(pass, wave, x);
    for (const Share& share : wave) {
      pass.products.add({&share.weights->down, hidden_.from(share.place),
                         pair_outputs_.from(share.first_pair), share.pairs});
    }
    if (waves_.at_last()) {
      sum_and_write(pass, writer);
    } else {
      pass.finish();
    }
  }
  pass.observe("experts", layer.number, output_, pass.config.hidden_size);
}

}  // namespace lockstep
