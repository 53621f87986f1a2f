#include "model/head.h"

#include "model/hyper_connection.h"

namespace lockstep {

Head::Head(const Config& config, Scratch& scratch) {
  const int rows = scratch.capacity().logit_rows;
  gates_ = scratch.rows<float>(kStreams, 1, rows);
  collapsed_ = scratch.rows<float>(config.hidden_size, 1, rows);
  normalized_ = scratch.activations(config.hidden_size, 1, 1, rows);
  logits_ = scratch.rows<float>(config.vocab_size, 1, rows);
}

Rows<float> Head::run(const Pass& pass, const MixWeights& mix, const Matrix& head,
                      Rows<float> streams, std::span<const int32_t> rows) const {
  const Config& config = pass.config;
  const Kernels& kernels = pass.kernels;
  const int count = static_cast<int>(rows.size());
  pass.machine.pool.enter("head");
  pass.products.run(pass.machine, {&mix.fn, {streams, {}, 0}, gates_, count, rows.data()});
  pass.machine.pool.run(count, [&](int i, int /*thread*/) {
    const float* source = streams[rows[i]];
    const float norm = kernels.inverse_rms(source, kStreams * config.hidden_size, config.norm_eps);
    float* gates = gates_[i];
    for (int j = 0; j < kStreams; ++j) gates[j] = mix.scale[0] * (gates[j] * norm) + mix.base[j];
    kernels.sigmoid(gates, kLanes, gates);
    for (int j = 0; j < kStreams; ++j) gates[j] += config.hc_eps;
    collapse_streams(kernels, source, gates, config.hidden_size, collapsed_[i]);
    pass.normalize(collapsed_[i], mix.norm, config.hidden_size, normalized_.values[i]);
    normalized_.quantize(kernels, i);
  });
  pass.project_sharded(head, normalized_, logits_, count, Split::leader(config.vocab_size));
  pass.finish();
  return logits_;
}

}  // namespace lockstep
