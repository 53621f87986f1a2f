#include "backend/cpu/head.h"

#include "kernels/composed.h"

namespace lockstep {

CpuHead::CpuHead(const Config& config, Scratch& scratch)
    : gates_(scratch.rows<float>(kStreams, 1, scratch.capacity().logit_rows)),
      normalized_(scratch.activations(config.hidden_size, 1, 1, scratch.capacity().logit_rows)) {}

void CpuHead::run(const CpuBatch& batch, Rows<float> streams, const Head& head,
                  List<int32_t> rows) const {
  const Config& config = batch.config;
  const Kernels& kernels = batch.kernels;
  const CpuWeights& weights = batch.weights;
  const int count = static_cast<int>(rows.size());
  const Rows<float> collapsed = batch.buffers.floats(head.collapsed);
  const MixConstants constants = {weights[head.mix.base], weights[head.mix.scale], config.hc_eps,
                                  0};
  if (!head.carried) {
    batch.matmuls.run(batch.context,
                      {&weights[head.mix.fn], {streams, {}, 0}, gates_, count, rows.data()});
  }
  batch.for_rows({0, count}, [&](int i) {
    const float* source = streams[rows[i]];
    if (head.carried) {
      std::copy_n(batch.buffers.floats(head.carried)[rows[i]], kStreams, gates_[i]);
    } else {
      const float norm =
          kernels.inverse_rms(source, kStreams * config.hidden_size, config.norm_eps);
      head_coefficients(kernels, constants, norm, gates_[i]);
    }
    collapse_streams(kernels, source, gates_[i], config.hidden_size, collapsed[i]);
    batch.normalize(collapsed[i], weights[head.mix.norm], config.hidden_size,
                    normalized_.values[i]);
    normalized_.quantize(kernels, i);
  });
  batch.project_sharded(weights[head.weight], normalized_, batch.buffers.floats(head.logits), count,
                        Split::leader(config.vocab_size));
  batch.finish();
}

}  // namespace lockstep
