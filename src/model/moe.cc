#include "model/moe.h"

namespace lockstep {

Moe::Moe(const Config& config, ExpertStore& store, Scratch& scratch)
    : router_(config, scratch),
      waves_(config, store, router_, scratch.capacity()),
      hidden_(scratch.activations(config.expert_width, 1, config.experts_per_token + 1,
                                  waves_.most_pairs())),
      up_(scratch.rows<float>(config.expert_width, config.experts_per_token + 1,
                              waves_.most_pairs())),
      pair_outputs_(scratch.rows<float>(config.hidden_size, config.experts_per_token + 1)),
      terms_(scratch.rows<const float*>(config.experts_per_token + 1)),
      output_(scratch.rows<float>(config.hidden_size)) {}

void Moe::run_wave(const Pass& pass, std::span<const Share> wave, const Activations& x) const {
  const Config& config = pass.config;
  for (const Share& share : wave) {
    const int32_t* rows = router_.rows_of_pairs() + share.first_pair;
    pass.products.add(
        {&share.weights->gate, x, hidden_.values.from(share.place), share.pairs, rows});
    pass.products.add({&share.weights->up, x, up_.from(share.place), share.pairs, rows});
  }
  pass.finish();

  const int pairs = wave.back().place + wave.back().pairs;
  const Range own = pass.own(pass.sharding.expert_width);
  pass.for_rows({0, own.size() > 0 ? pairs : 0}, [&](int pair) {
    pass.kernels.swiglu(hidden_.values[pair] + own.begin, up_[pair] + own.begin,
                        config.swiglu_limit, own.size());
    hidden_.quantize_cols(pass.kernels, pair, own.begin, own.size());
  });
  pass.move(hidden_, {Split::everyone(pairs), pass.sharding.expert_width},
            {Split::everyone(pairs), Split::everyone(config.expert_width)});
  pass.finish();

  for (const Share& share : wave) {
    pass.products.add({&share.weights->down, hidden_.from(share.place),
                       pair_outputs_.from(share.first_pair), share.pairs});
  }
  pass.finish();
}

Rows<float> Moe::run(const Pass& pass, const LayerWeights& layer, const Activations& x) {
  const Config& config = pass.config;
  const int choices = config.experts_per_token + 1;
  pass.enter("router", layer);
  router_.route(pass, layer, x);
  pass.enter("experts", layer);
  waves_.begin_layer(pass, layer);
  for (auto wave = waves_.next(pass); !wave.empty(); wave = waves_.next(pass))
    run_wave(pass, wave, x);
  const Split cols = Sharding::outputs(config.hidden_size);
  const Range own = pass.own(cols);
  pass.for_all_rows([&](int row) {
    for (int i = 0; i < choices; ++i)
      terms_[row][i] = pair_outputs_[router_.pairs_of(row)[i]] + own.begin;
    pass.kernels.weighted_sum(terms_[row], router_.weights_of(row), choices, own.size(),
                              output_[row] + own.begin);
  });
  pass.move(output_, {pass.all_rows(), cols}, {pass.owners, Split::everyone(cols.count)});
  pass.finish();
  pass.observe("experts", layer.number, output_, config.hidden_size);
  return output_;
}

}  // namespace lockstep
